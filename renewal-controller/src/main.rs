use std::process::ExitCode;

use operator::Program;
use shared_api::Component;

fn main() -> ExitCode {
    let program = Program {
        name: Component::Renewal.binary(),
        about: "Replaces the site's identity before it expires",
        field_manager: Component::Renewal.manager(),
        crates: Component::CRATES,
    };
    program.run_controller(renewal_controller::run)
}
