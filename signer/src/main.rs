use std::process::ExitCode;

use shared_api::Component;

fn main() -> ExitCode {
    let about = "The hub service that sites enroll and renew with";
    scaffold::service(Component::Signer, about, signer::run)
}
