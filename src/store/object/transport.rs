//! Stands between `object_store` and the network: times out stalls, reads the store's clock, and words refusals.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use futures::StreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    ReqwestConnector,
};
use regex::Regex;

use super::fault::{Cause, Fault, Outcome, chain};
use super::listing;

/// An upload shows no progress until its answer comes, so it gets the time that it takes at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 64 << 10;

/// The store's time, to about a second. Leases go by it, so that machines need not agree on theirs.
#[derive(Debug, Default)]
pub struct Clock {
    ahead_ms: AtomicI64,
}

impl Clock {
    pub fn now(&self) -> DateTime<Utc> {
        Utc::now() + TimeDelta::milliseconds(self.ahead_ms.load(Ordering::Relaxed))
    }

    pub fn set(&self, now: DateTime<Utc>) {
        self.ahead_ms.store((now - Utc::now()).num_milliseconds(), Ordering::Relaxed);
    }
}

#[derive(Clone, Debug)]
pub struct Connector {
    pub stall: Duration,
    pub clock: Arc<Clock>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let network = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Transport { network, stall: self.stall, clock: self.clock.clone() }))
    }
}

#[derive(Debug)]
struct Transport {
    network: HttpClient,
    stall: Duration,
    clock: Arc<Clock>,
}

/// Gives up on `work` when nothing has come of it in time.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Outcome<T> {
    let stalled = |_| Fault::new(Cause::Passing, format!("nothing came for {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(stalled)
}

fn network_fault(error: &HttpError) -> Fault {
    let text = chain(error).last().map(ToString::to_string).unwrap_or_default();
    let is_lasting = text.contains("certificate") || text.contains("scheme is not allowed");
    Fault::new(if is_lasting { Cause::Other } else { Cause::Passing }, text)
}

fn header<'a>(response: &'a HttpResponse, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn error_code(body: &str) -> Option<&str> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new("<Code>([A-Za-z]{1,64})</Code>").expect("it is valid"));
    Some(CODE.captures(body)?.get(1)?.as_str())
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let host =
            request.uri().authority().map(|authority| authority.as_str().rsplit('@').take(1).collect::<String>());
        self.exchange(request).await.map_err(|fault| {
            let text = format!("{}: {fault}", host.unwrap_or_default());
            HttpError::new(HttpErrorKind::Unknown, Fault { text, ..fault })
        })
    }
}

impl Transport {
    fn patience(&self, request: &HttpRequest) -> Duration {
        let copies = request.headers().keys().any(|name| name.as_str().ends_with("copy-source"));
        let joins_parts = request.method() == "POST" && request.uri().query().is_some_and(|it| it.contains("uploadId"));
        let upload = Duration::from_secs(request.body().content_length() as u64 / SLOWEST_BYTES_PER_SECOND);
        if copies || joins_parts { self.stall * 10 } else { self.stall + upload }
    }

    async fn exchange(&self, request: HttpRequest) -> Outcome<HttpResponse> {
        let is_read = request.method().is_safe();
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let is_listing = query.any(|pair| matches!(pair, "list-type=2" | "comp=list"));
        let patience = self.patience(&request);
        let response = within(patience, self.network.execute(request)).await?.map_err(|error| network_fault(&error))?;
        if let Some(now) = header(&response, "date").and_then(|date| DateTime::parse_from_rfc2822(date).ok()) {
            self.clock.set(now.to_utc());
        }
        let succeeded = response.status().is_success();
        if succeeded && is_read && !is_listing {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = collect(body, patience).await?;
        let response = |body: String| HttpResponse::from_parts(head, body.into());
        if succeeded && is_listing {
            return Ok(response(listing::mark_odd_keys(&body)));
        }
        // S3 answers a long copy with 200 at once, and only then tells how it went. A bulk delete tells it by key.
        let code = error_code(&body);
        let was_gone = code == Some("BlobNotFound") || (code == Some("NoSuchKey") && body.contains("<DeleteResult"));
        if succeeded && (code.is_none() || was_gone) {
            let response = response(body);
            return match header(&response, "x-ms-copy-status") {
                Some("pending") => Err(Fault::new(Cause::Unsupported, "the store copies in the background")),
                _ => Ok(response),
            };
        }
        let response = response(String::new());
        let region = header(&response, "x-amz-bucket-region");
        let fault = Fault::of_status(response.status().as_u16(), code.or(header(&response, "x-ms-error-code")), region);
        // The library knows which of these mean an object, and which a request for credentials.
        if matches!(fault.cause, Cause::Missing | Cause::Conflict) { Ok(response) } else { Err(fault) }
    }
}

async fn collect(body: HttpResponseBody, stall: Duration) -> Outcome<String> {
    let (mut pieces, mut bytes) = (body.bytes_stream(), Vec::new());
    while let Some(piece) = within(stall, pieces.next()).await? {
        bytes.extend_from_slice(&piece.map_err(|error| network_fault(&error))?);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
