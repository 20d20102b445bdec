use std::process::ExitCode;

use operator::Program;
use shared_api::Component;

fn main() -> ExitCode {
    let program = Program {
        name: Component::Signer.binary(),
        about: "The hub service that sites enroll and renew with",
        field_manager: Component::Signer.manager(),
        crates: Component::CRATES,
    };
    program.run_service(signer::run)
}
