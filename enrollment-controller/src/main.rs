use std::process::ExitCode;

use operator::Program;
use shared_api::Component;

fn main() -> ExitCode {
    let program = Program {
        name: Component::Enrollment.binary(),
        about: "Gets a site its first identity",
        field_manager: Component::Enrollment.manager(),
        crates: Component::CRATES,
    };
    program.run_controller(enrollment_controller::run)
}
