//! Asks the API server who has sent a request, and whether they may read a path.

#[cfg(test)]
mod tests;

use std::{collections::HashMap, error::Error, time::Duration};

use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use kube_client::Client;
use kubeloop_serve::{Response, text};
use kubeloop_webhook::BoxError;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

const ALLOWED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 1024;
const MAX_IN_FLIGHT: usize = 16;
/// For both reviews and their retries. The connection has 10 s.
const DEADLINE: Duration = Duration::from_secs(8);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_TRIES: u32 = 5;

pub(crate) struct Access {
    kube: Client,
    path: &'static str,
    /// By the hash of the token, each until its time.
    remembered: Mutex<HashMap<[u8; 32], (Verdict, Instant)>>,
    in_flight: Semaphore,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Allowed,
    Unknown,
    Denied,
}

impl Access {
    pub(crate) fn new(kube: Client, path: &'static str) -> Self {
        Self { kube, path, remembered: Mutex::default(), in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }

    /// The refusal, unless the request may go on.
    pub(crate) async fn check(&self, headers: &HeaderMap) -> Option<Response> {
        let Some(token) = bearer(headers) else { return self.refusal(Verdict::Unknown) };
        let hash = Sha256::digest(token).into();
        let known = self.remembered.lock().get(&hash).copied();
        if let Some((verdict, _)) = known.filter(|(_, until)| Instant::now() < *until) {
            return self.refusal(verdict);
        }
        let Ok(_turn) = self.in_flight.try_acquire() else {
            let mut busy =
                text(StatusCode::TOO_MANY_REQUESTS, "too many tokens are being checked\n");
            busy.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
            return Some(busy);
        };
        match timeout(DEADLINE, self.ask(token)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(verdict) => {
                self.remember(hash, verdict);
                self.refusal(verdict)
            }
            Err(error) => {
                tracing::error!(error = &*error as &dyn Error, "could not check a scraper's token");
                Some(text(StatusCode::INTERNAL_SERVER_ERROR, "the token could not be checked\n"))
            }
        }
    }

    fn refusal(&self, verdict: Verdict) -> Option<Response> {
        match verdict {
            Verdict::Allowed => None,
            Verdict::Unknown => {
                let mut refusal = text(StatusCode::UNAUTHORIZED, "send a valid bearer token\n");
                let challenge = HeaderValue::from_static("Bearer");
                refusal.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
                Some(refusal)
            }
            Verdict::Denied => {
                let need = format!("this needs `get` on the non-resource URL {}\n", self.path);
                Some(text(StatusCode::FORBIDDEN, need))
            }
        }
    }

    fn remember(&self, hash: [u8; 32], verdict: Verdict) {
        let (mut remembered, now) = (self.remembered.lock(), Instant::now());
        if remembered.len() >= MAX_REMEMBERED {
            // Made-up tokens cannot push out the real ones.
            remembered.retain(|_, (verdict, until)| *verdict == Verdict::Allowed && now < *until);
        }
        if remembered.len() < MAX_REMEMBERED {
            let time = if verdict == Verdict::Allowed { ALLOWED_FOR } else { REFUSED_FOR };
            remembered.insert(hash, (verdict, now + time));
        }
    }

    async fn ask(&self, token: &str) -> Result<Verdict, BoxError> {
        let who = self.review("authentication.k8s.io/v1/tokenreviews", json!({ "token": token }));
        let who = who.await?;
        if who["authenticated"] != true {
            return Ok(Verdict::Unknown);
        }
        let user = &who["user"];
        let question = json!({
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
            "nonResourceAttributes": { "verb": "get", "path": self.path },
        });
        let answer = self.review("authorization.k8s.io/v1/subjectaccessreviews", question).await?;
        Ok(if answer["allowed"] == true { Verdict::Allowed } else { Verdict::Denied })
    }

    /// The review's status.
    async fn review(&self, resource: &str, spec: Value) -> Result<Value, BoxError> {
        let (body, mut delay, mut tries) = (json!({ "spec": spec }).to_string(), FIRST_RETRY, 1);
        loop {
            let request = Request::post(format!("/apis/{resource}"));
            let request = request.header(header::CONTENT_TYPE, "application/json");
            let request = request.body(body.clone().into())?;
            match kubeloop_wire::send(&self.kube, request, DEADLINE).await {
                Ok(response) => return Ok(response.decode::<Value>()?["status"].take()),
                Err(error) if tries == MAX_TRIES || is_final(&error) => return Err(error.into()),
                Err(_) => sleep(delay).await,
            }
            (delay, tries) = (delay * 3 / 2, tries + 1);
        }
    }
}

fn is_final(error: &kubeloop_wire::Error) -> bool {
    error.code().is_some_and(|code| code < 500 && code != 429)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
