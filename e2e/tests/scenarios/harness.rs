//! The harness itself: what it downloads, what it takes for an empty list, and what it leaves behind.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use e2e::api::Api;
use e2e::cluster::{kubeconfig, test_ca};
use e2e::process::{Signal, output, signal};
use e2e::proxy::{Fault, Proxy};
use e2e::tools::{Download, binary};
use e2e::{Context, Result, until};

/// Serves the files of a folder over HTTP, and returns its URL.
fn serve(folder: &Path) -> Result<String> {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0")?, folder.to_owned());
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || -> Result<()> {
        for mut tcp in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&tcp)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let body = std::fs::read(
                folder.join(
                    head[0]
                        .split(' ')
                        .nth(1)
                        .context("no path")?
                        .trim_start_matches('/'),
                ),
            )?;
            write!(
                tcp,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            )?;
            tcp.write_all(&body)?;
        }
        Ok(())
    });
    Ok(url)
}

#[test]
fn a_download_is_installed_only_if_its_checksum_is_right() -> Result<()> {
    let (served, bin) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let recipe = "printf '#!/bin/sh\\necho hello\\n' >tool && mkdir v1 && cp tool v1/ && tar -czf tool.tar.gz v1 \
                  && sha256sum tool.tar.gz >SHA256SUMS && sha256sum <tool | cut -c1-64 >tool.sha256";
    output(Command::new("sh").args(["-c", recipe]).current_dir(&served))?;
    let url = serve(served.path())?;
    let download = |program: &str, file: &str, sums: &str, member: Option<&str>| {
        let (url, sums_url) = (format!("{url}/{file}"), format!("{url}/{sums}"));
        Download {
            program: program.into(),
            url,
            sums_url,
            member: member.map(Into::into),
        }
        .download(bin.path())
    };

    download("plain", "tool", "tool.sha256", None)?;
    download("packed", "tool.tar.gz", "SHA256SUMS", Some("v1/tool"))?;
    for program in ["plain", "packed"] {
        assert_eq!(
            output(&mut Command::new(bin.path().join(program)))?,
            "hello\n"
        );
    }
    assert!(
        download("forged", "tool", "SHA256SUMS", None)
            .is_err_and(|error| error.to_string().contains("checksum"))
    );
    assert_eq!(std::fs::read_dir(&bin)?.count(), 2);
    Ok(())
}

#[test]
fn only_a_missing_crd_counts_as_no_objects() -> Result<()> {
    let ca = test_ca()?;
    let server = Proxy::start(0, &ca, None)?;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, kubeconfig(&server.url(), &ca, "any"))?;
    let api = Api::connect(file.path())?;

    server.rule(|_| Fault::api_error(404));
    assert!(api.list_if_defined("GridCA")?.is_empty());
    for code in [403, 500] {
        server.rule(move |_| Fault::api_error(code));
        assert!(api.list_if_defined("GridCA").is_err(), "{code}");
    }
    Ok(())
}

#[test]
fn the_demo_runs_to_its_end_and_ctrl_c_leaves_nothing_behind() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    // A test that runs in the background would pass on its deafness to Ctrl-C.
    let mut demo = Command::new("env")
        .arg("--default-signal=INT")
        .arg(binary("demo")?)
        .arg("--keep")
        .env("TMPDIR", scratch.path())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(demo.stdout.take().context("no output")?).lines();
    let said: Vec<_> = lines
        .by_ref()
        .map_while(Result::ok)
        .take_while(|line| !line.starts_with("both: export PATH="))
        .collect();
    let working_there = || -> Result<usize> {
        let folders = std::fs::read_dir("/proc")?
            .flatten()
            .filter_map(|process| process.path().join("cwd").read_link().ok());
        Ok(folders
            .filter(|folder| folder.starts_with(&scratch))
            .count())
    };
    let running = working_there()?;
    signal(demo.id(), Signal::INT)?;
    demo.wait()?;

    for expected in [
        "GridNetwork grid: ",
        "✓ 3/3 Stable",
        "otel-collector: verified by a handshake",
        "serves an old certificate",
        "Failed: 0.",
        "export KUBECONFIG=",
    ] {
        assert!(
            said.iter().any(|line| line.contains(expected)),
            "the demo never said {expected}: {said:#?}"
        );
    }
    assert!(running >= 16, "{running}");
    until("it is all gone", || {
        Ok(working_there()? == 0 && std::fs::read_dir(&scratch)?.count() == 0)
    })
}
