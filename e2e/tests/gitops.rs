//! The health check that `docs/gitops.md` gives for Argo CD, in the Lua that Argo CD speaks.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Command;

use e2e::process::output;
use e2e::tools::found;
use e2e::{Context, Result, root};

#[test]
fn argo_cd_is_told_healthy_only_of_an_object_that_is_ready_for_its_present_spec() -> Result<()> {
    let Some(lua) = found("lua5.1") else {
        return Ok(writeln!(std::io::stderr(), "SKIPPED the Argo CD health check: lua5.1 is not on PATH")?);
    };
    let page = std::fs::read_to_string(root().join("docs/gitops.md"))?;
    let yaml = page.split("```").find_map(|block| block.strip_prefix("yaml\nresource.")).context("no snippet")?;
    let script: String = serde_saphyr::from_str::<BTreeMap<String, String>>(yaml)?.into_values().collect();
    let judged = |generation: u8, ready: &str, progressing: &str| {
        let conditions =
            format!("{{type = 'Ready', status = '{ready}'}}, {{type = 'Progressing', status = '{progressing}'}}");
        format!("{{observedGeneration = {generation}, conditions = {{{conditions}}}}}")
    };
    let cases = [
        ("nil".into(), "Progressing"),
        ("{observedGeneration = -1}".into(), "Progressing"),
        (judged(1, "True", "False"), "Progressing"),
        (judged(2, "True", "True"), "Healthy"),
        (judged(2, "Unknown", "False"), "Progressing"),
        (judged(2, "False", "True"), "Progressing"),
        (judged(2, "False", "False"), "Degraded"),
    ];
    for (status, expected) in cases {
        let object = format!("obj = {{metadata = {{generation = 2}}, status = {status}}}");
        let program = format!("{object} io.write((function() {script} end)().status)");
        assert_eq!(output(Command::new(&lua).args(["-e", &program]))?, expected, "{status}");
    }
    Ok(())
}
