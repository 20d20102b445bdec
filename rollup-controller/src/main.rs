use std::process::ExitCode;

use operator::Program;
use shared_api::Component;

fn main() -> ExitCode {
    let program = Program {
        name: Component::Rollup.binary(),
        about: "Turns every controller's conditions into one answer",
        field_manager: Component::Rollup.manager(),
        crates: Component::CRATES,
    };
    program.run_controller(rollup_controller::run)
}
