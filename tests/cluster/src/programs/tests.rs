use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::download::{ETCD_VERSION, sha256};
use super::*;

const KUBERNETES: &str = "v1.2.3/bin/linux/amd64";

/// A file server on loopback, laid out as the releases are, and an empty cache.
struct Mirror {
    files: Sandbox,
    cache: Sandbox,
    url: String,
    requests: Arc<AtomicUsize>,
}

impl Mirror {
    fn start() -> Self {
        let files = Sandbox::new().unwrap();
        publish(&files);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(AtomicUsize::new(0));
        let (root, counter) = (files.path().to_owned(), requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                counter.fetch_add(1, Ordering::SeqCst);
                let path = head[0].split(' ').nth(1).unwrap().trim_start_matches('/');
                let response = match fs::read(root.join(path)) {
                    Ok(body) => [b"HTTP/1.0 200 OK\r\n\r\n".to_vec(), body].concat(),
                    Err(_) => b"HTTP/1.0 404 Not Found\r\n\r\n".to_vec(),
                };
                stream.write_all(&response).unwrap();
            }
        });
        Self { files, cache: Sandbox::new().unwrap(), url, requests }
    }

    fn source(&self) -> Source {
        Source::Download(Releases {
            kubernetes: self.url.clone(),
            etcd: self.url.clone(),
            helm: self.url.clone(),
            os: "linux",
            architecture: "x86_64",
        })
    }

    fn install(&self, version: &str) -> Result<Programs> {
        Programs::cached(self.cache.path(), version, &[self.source()], |_| ())
    }

    fn cache_entries(&self) -> Vec<std::ffi::OsString> {
        fs::read_dir(self.cache.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }
}

fn publish(files: &Sandbox) {
    let write = |path: &str, contents: String| {
        fs::create_dir_all(files.path().join(path).parent().unwrap()).unwrap();
        files.write(path, contents).unwrap()
    };
    let script = |program: &str| format!("#!/bin/sh\necho {program}\n");
    let pack = |archive: &str, member: &str| {
        let mut tar = files.command("tar");
        assert!(
            tar.current_dir(files.path())
                .args(["-czf", archive, member])
                .status()
                .unwrap()
                .success()
        );
        sha256(&files.path().join(archive)).unwrap()
    };
    for program in KUBERNETES_PROGRAMS {
        let file = write(&format!("{KUBERNETES}/{program}"), script(program));
        write(&format!("{KUBERNETES}/{program}.sha256"), sha256(&file).unwrap());
    }
    let etcd = format!("etcd-v{ETCD_VERSION}-linux-amd64");
    write(&format!("{etcd}/etcd"), script("etcd"));
    let sums = write(&format!("v{ETCD_VERSION}/SHA256SUMS"), String::new());
    let sum = pack(&format!("v{ETCD_VERSION}/{etcd}.tar.gz"), &etcd);
    fs::write(sums, format!("0000  another.zip\n{sum}  {etcd}.tar.gz\n")).unwrap();
    let helm = format!("helm-v{HELM_VERSION}-linux-amd64.tar.gz");
    write("linux-amd64/helm", script("helm"));
    write(&format!("{helm}.sha256sum"), format!("{}  {helm}\n", pack(&helm, "linux-amd64")));
}

#[test]
fn the_checksum_is_sha256() {
    let folder = Sandbox::new().unwrap();
    let sum = sha256(&folder.write("file", "abc").unwrap()).unwrap();
    assert_eq!(sum, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

#[test]
fn racing_installers_download_once_and_all_get_working_programs() {
    let mirror = Mirror::start();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let programs = mirror.install("1.2.3").unwrap();
                for program in KUBERNETES_PROGRAMS.into_iter().chain(["etcd", "helm"]) {
                    let output = Command::new(programs.path(program).unwrap()).output().unwrap();
                    assert_eq!(output.stdout, format!("{program}\n").as_bytes());
                }
            });
        }
    });
    assert_eq!(mirror.requests.load(Ordering::SeqCst), 12, "six files and their checksums");
}

#[test]
fn a_bad_checksum_installs_nothing() {
    let mirror = Mirror::start();
    mirror.files.write(&format!("{KUBERNETES}/kubectl"), "changed on the way").unwrap();
    let error = mirror.install("1.2.3").unwrap_err().to_string();
    assert!(error.contains("kubectl has the checksum"), "{error}");
    assert_eq!(mirror.cache_entries(), ["install.lock"]);
}

#[test]
fn a_failure_gives_the_reason_of_every_source() {
    let mirror = Mirror::start();
    let sources = [Source::Conda("false".into()), mirror.source()];
    let error =
        Programs::cached(mirror.cache.path(), "9.9.9", &sources, |_| ()).unwrap_err().to_string();
    for expected in [FOLDER_VARIABLE, "false failed", "/v9.9.9/", "404"] {
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_damaged_cache_is_installed_anew() {
    let mirror = Mirror::start();
    let etcd = mirror.install("1.2.3").unwrap().path("etcd").unwrap();
    fs::remove_file(&etcd).unwrap();
    mirror.install("v1.2.3").unwrap();
    assert!(etcd.is_file());
}

#[test]
fn a_partial_version_is_refused_with_an_example() {
    let error = Mirror::start().install("1.34").unwrap_err().to_string();
    assert!(error.contains(VERSION_VARIABLE) && error.contains(DEFAULT_VERSION), "{error}");
}

#[tokio::test]
async fn a_control_plane_that_cannot_start_reports_its_log() {
    let mirror = Mirror::start();
    let programs = mirror.install("1.2.3").unwrap();
    let real = Programs::find().await.unwrap().path("kube-apiserver").unwrap();
    let link = programs.path("kube-apiserver").unwrap();
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(real, link).unwrap();

    let options = crate::ClusterOptions::default();
    let started = crate::control_plane::ControlPlane::start(&programs, &options).await;
    let error = format!("{:#}", started.err().unwrap());
    assert!(error.contains("the log of etcd ends with:\netcd"), "{error}");
}
