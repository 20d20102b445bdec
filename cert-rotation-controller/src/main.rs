use std::process::ExitCode;

use operator::Program;
use shared_api::Component;

fn main() -> ExitCode {
    let program = Program {
        name: Component::CertRotation.binary(),
        about: "Validates certificates, and moves workloads onto new ones",
        field_manager: Component::CertRotation.manager(),
        crates: Component::CRATES,
    };
    program.run_controller(cert_rotation_controller::run)
}
