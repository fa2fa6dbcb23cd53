//! Sends the build context of a spec to a worker, as a tar archive.

use std::path::Component;

use anyhow::{Context as _, Result, ensure};
use rlcore::{Build, SandboxSpec, bad_input, ensure_input};
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use super::{Blob, OpenRequest, PackedBuild, refuse_host_access};

/// A container engine opens these on the worker's machine, and would follow a link.
const READ_BY_ENGINES: [&str; 5] = [
    "Dockerfile",
    ".dockerignore",
    ".containerignore",
    "Dockerfile.dockerignore",
    "Dockerfile.containerignore",
];

pub(crate) async fn pack(spec: &SandboxSpec) -> Result<OpenRequest> {
    refuse_host_access(spec)?;
    let mut spec = spec.clone();
    let Some(Build { context, seconds, .. }) = spec.build.take() else {
        return Ok(OpenRequest { spec, build: None });
    };
    let archive = move || {
        let mut tar = tar::Builder::new(Vec::new());
        tar.follow_symlinks(false);
        tar.sparse(false);
        let tar = tar.append_dir_all(".", &context).and_then(|()| tar.into_inner());
        tar.map_err(|error| bad_input!("`build` needs {}: {error}", context.display()))
    };
    let tar = Blob(spawn_blocking(archive).await??);
    Ok(OpenRequest { spec, build: Some(PackedBuild { tar, seconds }) })
}

/// The spec, and the folder that its `build` names, which must outlive the build.
pub(crate) async fn unpack(open: OpenRequest) -> Result<(SandboxSpec, Option<TempDir>)> {
    let OpenRequest { mut spec, build } = open;
    refuse_host_access(&spec)?;
    ensure_input!(
        spec.build.is_none(),
        "`spec.build` names a folder of the worker's. Send the files as `build.tar`"
    );
    let Some(PackedBuild { tar, seconds }) = build else { return Ok((spec, None)) };
    let folder = tempfile::tempdir().context("cannot make a folder for a build. Set TMPDIR")?;
    // The archive sets the mode of its root, so that is not the private folder itself.
    let context = folder.path().join("context");
    spec.build = Some(Build::new(&context, seconds));
    let extract = move || {
        check_entries(&tar.0).map_err(|error| bad_input!("`build.tar`: {error:#}"))?;
        tar::Archive::new(&tar.0[..]).unpack(&context).context("cannot unpack `build.tar`")?;
        for name in READ_BY_ENGINES {
            ensure_input!(
                !context.join(name).is_symlink(),
                "the build's {name} is a link. Make it a file"
            );
        }
        Ok(folder)
    };
    Ok((spec, Some(spawn_blocking(extract).await??)))
}

fn check_entries(tar: &[u8]) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let entry = entry?;
        let (path, kind) = (entry.path()?, entry.header().entry_type());
        ensure!(
            path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            "{path:?} is not a path inside the folder"
        );
        ensure!(
            kind.is_file() || kind.is_dir() || kind.is_symlink(),
            "{path:?} is no file, folder or symbolic link"
        );
    }
    Ok(())
}
