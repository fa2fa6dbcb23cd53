//! Large files, which go to the Hub's storage before a commit names them.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, Response, Url};
use rlcore::Json;
use serde::Deserialize;
use serde_json::json;

use crate::client::{Hub, TRANSFERS, header, parse};
use crate::content::Content;
use crate::repo::{MAIN, Repo};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const READ_BYTES: u64 = 256 << 10;

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    /// Absent if the Hub has these bytes already.
    actions: Option<Actions>,
    error: Option<Json>,
}

#[derive(Deserialize)]
struct Actions {
    upload: Option<Action>,
    verify: Option<Action>,
}

#[derive(Deserialize)]
struct Action {
    href: String,
    /// For an upload in parts, `chunk_size` and the URL of each part under its number.
    header: Option<BTreeMap<String, Json>>,
}

/// Stores each content once, however many paths have it.
pub(crate) async fn store(repo: &Repo<'_>, files: &[(&str, &Content)]) -> Result<()> {
    let distinct = BTreeMap::from_iter(files.iter().map(|file| (&file.1.digest.sha256, *file)));
    let distinct = Vec::from_iter(distinct.into_values());
    // Few at a time, since the URLs in an answer expire.
    for batch in distinct.chunks(4 * TRANSFERS) {
        let body = json!({
            "operation": "upload",
            "transfers": ["basic", "multipart"],
            "hash_algo": "sha256",
            "ref": { "name": MAIN },
            "objects": Vec::from_iter(batch.iter().map(|(_, content)| pointer(content))),
        });
        let url = repo.page(".git", &["info", "lfs", "objects", "batch"]);
        let Batch { objects } = parse(post(repo.hub, url, &body).await?).await?;
        let uploads = batch.iter().map(async |(path, content)| {
            let object = objects.iter().find(|object| object.oid == content.digest.sha256);
            let object = object.with_context(|| format!("the Hub gave no place for {path}"))?;
            upload(repo.hub, path, content, object).await.context(format!("cannot send {path}"))
        });
        stream::iter(uploads).buffer_unordered(TRANSFERS).try_collect::<()>().await?;
    }
    Ok(())
}

async fn upload(hub: &Hub, path: &str, content: &Content, object: &Object) -> Result<()> {
    if let Some(error) = &object.error {
        bail!("the Hub refuses it: {}", hub.quote(error["message"].as_str().unwrap_or_default()));
    }
    let Some(Actions { upload: Some(upload), verify }) = &object.actions else { return Ok(()) };
    let size = content.digest.size;
    tracing::info!("sending {path} ({:.1} MiB)", size as f64 / f64::from(1 << 20));
    match upload.header.as_ref().filter(|header| header.contains_key("chunk_size")) {
        None => drop(put(hub, &upload.href, content, 0, size).await?),
        Some(header) => {
            let parts = put_parts(hub, header, content).await?;
            let body = json!({ "oid": object.oid, "parts": parts });
            post(hub, upload.href.parse()?, &body).await?;
        }
    }
    if let Some(verify) = verify {
        hub.post(verify.href.parse()?, &pointer(content)).await?;
    }
    Ok(())
}

async fn put_parts(
    hub: &Hub,
    fields: &BTreeMap<String, Json>,
    content: &Content,
) -> Result<Vec<Json>> {
    let stated = &fields["chunk_size"];
    let chunk = stated.as_u64().or_else(|| stated.as_str()?.parse().ok());
    let chunk = chunk.filter(|chunk| *chunk > 0).context("the Hub gave no size for its parts")?;
    let numbered = |(key, url): (&String, _)| Some((key.parse::<u64>().ok()?, Json::as_str(url)?));
    let urls = BTreeMap::from_iter(fields.iter().filter_map(numbered));
    let (size, mut parts) = (content.digest.size, Vec::new());
    ensure!(urls.len() as u64 == size.div_ceil(chunk), "the Hub gave the wrong number of parts");
    for (index, url) in (0..).zip(urls.into_values()) {
        let start = index * chunk;
        let response = put(hub, url, content, start, chunk.min(size - start)).await?;
        let etag = header(&response, "etag").context("the storage gave no ETag for a part")?;
        parts.push(json!({ "partNumber": index + 1, "etag": etag }));
    }
    Ok(parts)
}

async fn put(hub: &Hub, url: &str, content: &Content, start: u64, length: u64) -> Result<Response> {
    hub.send(Method::PUT, url.parse()?, length, |request| {
        let mut reader = content.open(start, length)?;
        let chunks = std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(READ_BYTES as usize);
            let read = reader.by_ref().take(READ_BYTES).read_to_end(&mut chunk);
            read.map(|count| (count > 0).then_some(chunk)).transpose()
        });
        // The storage takes no chunked encoding.
        Ok(request.header(CONTENT_LENGTH, length).body(Body::wrap_stream(stream::iter(chunks))))
    })
    .await
}

async fn post(hub: &Hub, url: Url, body: &Json) -> Result<Response> {
    hub.send(Method::POST, url, 0, |request| {
        Ok(request.header(ACCEPT, MEDIA_TYPE).header(CONTENT_TYPE, MEDIA_TYPE).json(body))
    })
    .await
}

fn pointer(content: &Content) -> Json {
    json!({ "oid": content.digest.sha256, "size": content.digest.size })
}
