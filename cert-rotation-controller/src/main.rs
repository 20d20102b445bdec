use std::process::ExitCode;

use shared_api::Component;

fn main() -> ExitCode {
    let about = "Judges certificates, and moves workloads onto new ones";
    scaffold::controller(
        Component::CertRotation,
        about,
        cert_rotation_controller::run,
    )
}
