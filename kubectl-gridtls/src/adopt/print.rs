//! The plan as YAML that can be applied, with the notes and the steps in comments.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use shared_api::Name;

use super::objects::Step;
use super::plan::Plan;
use crate::output::{self, Format};

#[derive(Serialize)]
struct Printed<'a> {
    objects: Vec<&'a Value>,
    notes: &'a [String],
    obstacles: &'a [String],
    steps: Vec<String>,
}

pub fn plan(plan: &Plan, obstacles: &[String], format: Option<Format>) -> Result<()> {
    let printed = Printed {
        objects: plan.objects.iter().flat_map(|it| &it.manifests).collect(),
        notes: &plan.notes,
        obstacles,
        steps: steps(plan),
    };
    let mut out = io::stdout();
    if let Some(format) = format {
        return format.write(out, &printed);
    }
    for note in printed.notes {
        writeln!(out, "# {}", output::escaped(note))?;
    }
    if plan.objects.is_empty() {
        return Ok(writeln!(out, "# There is nothing to move.")?);
    }
    writeln!(
        out,
        "#\n# Run this command again with --apply, or take these steps:"
    )?;
    for (number, step) in (1..).zip(obstacles.iter().chain(&printed.steps)) {
        writeln!(out, "# {number}. {}", output::escaped(step))?;
    }
    for object in printed.objects {
        writeln!(out, "---")?;
        Format::Yaml.write(&mut out, object)?;
    }
    Ok(())
}

fn steps(plan: &Plan) -> Vec<String> {
    let objects = || plan.objects.iter();
    let command = |step: &Step| step.change.command();
    let wait = |Name {
                    namespace, name, ..
                }: &Name,
                condition| {
        format!(
            "kubectl wait telemetrytls/{name} -n {namespace} --for=condition={condition} --timeout=5m"
        )
    };
    let mut steps = Vec::from_iter(
        objects()
            .next()
            .map(|_| "Apply these objects. They take nothing from cert-manager yet.".into()),
    );
    steps.extend(objects().flat_map(|it| &it.preparation).filter_map(command));
    steps.extend(objects().map(|it| wait(&it.name, "ResolvedRefs")));
    steps.extend(objects().flat_map(|it| &it.hand_over).filter_map(command));
    steps.extend(objects().map(|it| wait(&it.name, "Ready")));
    steps
}
