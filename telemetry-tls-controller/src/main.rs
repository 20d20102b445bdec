use std::process::ExitCode;

use operator::Program;
use shared_api::Component;

fn main() -> ExitCode {
    let program = Program {
        name: Component::TelemetryTls.binary(),
        about: "Keeps the Secrets and bundles of TelemetryTLS and IngressTLS",
        field_manager: Component::TelemetryTls.manager(),
        crates: Component::CRATES,
    };
    program.run_controller(telemetry_tls_controller::run)
}
