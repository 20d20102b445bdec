use std::process::ExitCode;

use shared_api::Component;

fn main() -> ExitCode {
    let about = "Keeps the Secrets and bundles of TelemetryTLS and IngressTLS";
    scaffold::controller(
        Component::TelemetryTls,
        about,
        telemetry_tls_controller::run,
    )
}
