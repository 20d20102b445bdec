use std::process::ExitCode;

use operator::Program;
use shared_api::Component;

fn main() -> ExitCode {
    let program = Program {
        name: Component::Shim.binary(),
        about: "Makes a TelemetryTLS for an annotated Service, Ingress or Gateway",
        field_manager: Component::Shim.manager(),
        crates: Component::CRATES,
    };
    program.run_controller(shim_controller::run)
}
