//! Finds Kubernetes, etcd, Helm and Traefik, or installs them into a cache folder.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use crate::process::output;
use crate::{Context, Result, ensure, lock, root};

const PROGRAMS: [&str; 5] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kubectl",
    "helm",
];
const KUBERNETES: &str = "1.34.3";
const HELM: &str = "4.2.0";
/// conda-forge has no newer one.
const CONDA_ETCD: &str = "3.4.16";
const TRAEFIK: &str = "3.7.1";
const ETCD: &str = "3.6.5";

/// The path of one of Kubernetes' programs, `etcd` or `helm`.
pub fn tool(name: &str) -> Result<PathBuf> {
    static INSTALLED: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let is_chosen = env::var_os("GRIDTLS_KUBERNETES")
        .or(env::var_os("GRIDTLS_HELM"))
        .is_some();
    if let Some(path) = found(name)
        .filter(|_| !is_chosen && PROGRAMS.iter().all(|program| found(program).is_some()))
    {
        return Ok(path);
    }
    let folder = INSTALLED.get_or_init(|| install().map_err(|error| format!("{error:#}")));
    Ok(folder.clone().map_err(anyhow::Error::msg)?.join(name))
}

static BINARIES: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Takes our binaries from that folder from now on.
pub fn use_binaries(folder: PathBuf) {
    *lock(&BINARIES) = Some(folder);
}

/// The path of one of our own binaries, which is built first unless `GRIDTLS_BIN` names their folder.
pub fn binary(name: &str) -> Result<PathBuf> {
    static BUILT: OnceLock<Result<String, String>> = OnceLock::new();
    if let Some(folder) = lock(&BINARIES)
        .clone()
        .or_else(|| env::var_os("GRIDTLS_BIN").map(PathBuf::from))
    {
        return Ok(folder.join(name));
    }
    let build = || {
        output(
            Command::new(env!("CARGO"))
                .args(["build", "--workspace", "--bins"])
                .current_dir(root()),
        )
    };
    BUILT
        .get_or_init(|| build().map_err(|error| format!("{error:#}")))
        .clone()
        .map_err(anyhow::Error::msg)?;
    let own = env::current_exe()?;
    Ok(own
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"))
        .context("no target folder")?
        .join(name))
}

/// A command for a program that [`tool`] finds. Of our environment it gets only the settings of Go's runtime.
pub fn command(name: &str) -> Result<Command> {
    let go_settings = env::vars_os().filter(|(key, _)| key == "GOGC" || key == "GOMAXPROCS");
    let mut command = Command::new(tool(name)?);
    command.env_clear().envs(go_settings);
    Ok(command)
}

/// A program in `KUBEBUILDER_ASSETS` or on `PATH`.
pub fn found(name: &str) -> Option<PathBuf> {
    let folders = ["KUBEBUILDER_ASSETS", "PATH"]
        .into_iter()
        .filter_map(env::var_os);
    folders
        .flat_map(|list| env::split_paths(&list).collect::<Vec<_>>())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

fn install() -> Result<PathBuf> {
    let version = |variable, default: &str| env::var(variable).unwrap_or_else(|_| default.into());
    let (kubernetes, helm) = (
        version("GRIDTLS_KUBERNETES", KUBERNETES),
        version("GRIDTLS_HELM", HELM),
    );
    let packages = format!(
        "kubernetes-server={kubernetes} kubernetes-client={kubernetes} kubernetes-helm={helm} etcd={CONDA_ETCD} coredns"
    );
    cached(
        &format!("kubernetes-{kubernetes}-helm-{helm}"),
        &packages,
        &releases(&kubernetes, &helm),
    )
}

/// The path of Traefik.
pub fn traefik() -> Result<PathBuf> {
    let base = format!(
        "https://github.com/traefik/traefik/releases/download/v{TRAEFIK}/traefik_v{TRAEFIK}"
    );
    let release = Download {
        program: "traefik".into(),
        url: format!("{base}_{}.tar.gz", platform().replace('-', "_")),
        sums_url: format!("{base}_checksums.txt"),
        member: Some("traefik".into()),
    };
    Ok(cached(
        &format!("traefik-{TRAEFIK}"),
        &format!("traefik={TRAEFIK}"),
        &[release],
    )?
    .join("traefik"))
}

/// Installs conda-forge's packages, or else the projects' own releases, once. Returns the folder with the programs.
fn cached(name: &str, packages: &str, releases: &[Download]) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache
        .context("neither XDG_CACHE_HOME nor HOME is set")?
        .join("gridtls");
    fs::create_dir_all(&cache)?;
    let turn = File::create(cache.join("lock"))?;
    turn.lock()?;

    let folder = cache.join(name);
    let (bin, complete) = (folder.join("bin"), folder.join("complete"));
    if complete.exists() {
        return Ok(bin);
    }
    eprintln!("Installing into {}", folder.display());
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    match found("micromamba").or_else(|| found("conda")) {
        Some(conda) => {
            let create = "create --yes --quiet --override-channels --channel conda-forge --prefix";
            output(
                Command::new(conda)
                    .args(create.split(' '))
                    .arg(&folder)
                    .args(packages.split(' ')),
            )?;
        }
        None => releases
            .iter()
            .try_for_each(|release| release.download(&bin))?,
    }
    File::create(complete)?;
    Ok(bin)
}

/// One file of a project's official release.
pub struct Download {
    pub program: String,
    pub url: String,
    /// A list of SHA-256 sums, or the one for this file alone.
    pub sums_url: String,
    /// The program's path in the file, if that is a tar archive.
    pub member: Option<String>,
}

fn platform() -> &'static str {
    match env::consts::ARCH {
        "aarch64" => "linux-arm64",
        _ => "linux-amd64",
    }
}

fn releases(kubernetes: &str, helm: &str) -> Vec<Download> {
    let platform = platform();
    let release = |program: &str| {
        let (url, sums_url, member) = match program {
            "etcd" => {
                let (base, name) = (
                    format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}"),
                    format!("etcd-v{ETCD}-{platform}"),
                );
                (
                    format!("{base}/{name}.tar.gz"),
                    format!("{base}/SHA256SUMS"),
                    Some(format!("{name}/etcd")),
                )
            }
            "helm" => {
                let url = format!("https://get.helm.sh/helm-v{helm}-{platform}.tar.gz");
                (
                    url.clone(),
                    url + ".sha256sum",
                    Some(format!("{platform}/helm")),
                )
            }
            _ => {
                let url = format!(
                    "https://dl.k8s.io/release/v{kubernetes}/bin/{}/{program}",
                    platform.replace('-', "/")
                );
                (url.clone(), url + ".sha256", None)
            }
        };
        Download {
            program: program.into(),
            url,
            sums_url,
            member,
        }
    };
    PROGRAMS.map(release).into()
}

impl Download {
    /// Puts the program into `bin`, unless its checksum is wrong.
    pub fn download(&self, bin: &Path) -> Result<()> {
        fs::create_dir_all(bin)?;
        let scratch = tempfile::tempdir_in(bin)?;
        let curl = |url: &str, to: &Path| {
            output(
                Command::new("curl")
                    .args([
                        "--fail",
                        "--silent",
                        "--show-error",
                        "--location",
                        "--retry",
                        "2",
                        url,
                        "--output",
                    ])
                    .arg(to),
            )
        };
        let (mut file, sums) = (scratch.path().join("file"), scratch.path().join("sums"));
        curl(&self.url, &file)?;
        curl(&self.sums_url, &sums)?;
        let (sum, name) = (
            pki::sha256_hex(fs::read(&file)?),
            self.url.rsplit('/').next().unwrap_or_default(),
        );
        let vouches = |line: &str| {
            line.strip_prefix(&sum)
                .is_some_and(|rest| rest.trim().is_empty() || rest.trim().ends_with(name))
        };
        ensure!(
            fs::read_to_string(sums)?.lines().any(vouches),
            "{} doesn't match its checksum",
            self.url
        );
        if let Some(member) = &self.member {
            output(
                Command::new("tar")
                    .arg("-xzf")
                    .arg(&file)
                    .arg(member)
                    .current_dir(scratch.path()),
            )?;
            file = scratch.path().join(member);
        }
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755))?;
        Ok(fs::rename(file, bin.join(&self.program))?)
    }
}
