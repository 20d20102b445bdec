use std::process::ExitCode;

use shared_api::Component;

fn main() -> ExitCode {
    let about = "Gets a site its first identity";
    scaffold::controller(Component::Enrollment, about, enrollment_controller::run)
}
