use std::process::ExitCode;

use shared_api::Component;

fn main() -> ExitCode {
    let about = "Replaces the site's identity before it expires";
    scaffold::controller(Component::Renewal, about, renewal_controller::run)
}
