use std::process::ExitCode;

use shared_api::Component;

fn main() -> ExitCode {
    let about = "Turns every controller's conditions into one answer";
    scaffold::controller(Component::Rollup, about, rollup_controller::run)
}
