use std::process::ExitCode;

use operator::Program;
use shared_api::Component;

fn main() -> ExitCode {
    let program = Program {
        name: Component::CaInjector.binary(),
        about: "Puts a CA bundle into webhooks, CRDs and APIServices",
        field_manager: Component::CaInjector.manager(),
        crates: Component::CRATES,
    };
    program.run_controller(ca_injector_controller::run)
}
