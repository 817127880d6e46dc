//! Takes one request to the API from the caller's proof to the response. Until the caller has been
//! identified, nothing of the request but that proof is looked at.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, header};
use serde::Serialize;

use super::access::AccessCache;
use super::answers::UserRequest;
use super::identity::CallerIdentifier;
use super::limits::{MOST_ANSWER_BYTES, RequestLimiter};
use super::prices::SitePrices;
use super::query::{ApiQuery, ApiRoute};
use super::refusal::{ApiRefusal, RefusalBody};
use super::{munge, page};
use crate::export::response::{self, Response, with_header};
use crate::export::routes::UserRoutes;
use crate::export::server::REFUSAL_DELAY;

pub struct ApiRoutes {
    history_file: PathBuf,
    identifier: CallerIdentifier,
    access: AccessCache,
    prices: Arc<SitePrices>,
    limiter: RequestLimiter,
}

impl ApiRoutes {
    pub fn new(
        history_file: PathBuf,
        identifier: CallerIdentifier,
        access: AccessCache,
        prices: SitePrices,
    ) -> Self {
        Self {
            history_file,
            identifier,
            access,
            prices: Arc::new(prices),
            limiter: RequestLimiter::default(),
        }
    }

    async fn answer(
        &self,
        route: ApiRoute,
        request: &Parts,
        local: SocketAddr,
    ) -> Result<Response, ApiRefusal> {
        let identified = self.identifier.identify(request, local).await;
        if identified.is_err() && request.headers.contains_key(header::AUTHORIZATION) {
            tokio::time::sleep(REFUSAL_DELAY).await;
        }
        let user = identified?;
        if request.method != Method::GET {
            return Err(ApiRefusal::new(StatusCode::METHOD_NOT_ALLOWED, "use GET"));
        }
        let rules = self.access.rules().await;
        let turn = self
            .limiter
            .wait_for_turn(&user, rules.is_system_user(&user))
            .await?;
        let query = ApiQuery::parse(route, request.uri.query().unwrap_or_default())?;
        let (history_file, prices) = (self.history_file.clone(), self.prices.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let request = UserRequest {
                user,
                query,
                rules,
                history_file,
                site_terms: prices.get(),
            };
            match route {
                ApiRoute::Job => json(&request.job()?),
                ApiRoute::Jobs => json(&request.jobs()?),
                ApiRoute::Report => json(&request.report()?),
                ApiRoute::Page => Ok(page::respond(&request)),
            }
        });
        match reading.await.map_err(ApiRefusal::unavailable)?? {
            response if response.body().len() > MOST_ANSWER_BYTES => Err(ApiRefusal::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "the answer is over 32 MiB. Ask for fewer jobs at once",
            )),
            response => Ok(response),
        }
    }
}

#[async_trait]
impl UserRoutes for ApiRoutes {
    fn has_path(&self, path: &str) -> bool {
        ApiRoute::at(path).is_some()
    }

    async fn respond(&self, request: &Parts, local: SocketAddr) -> Response {
        let route =
            ApiRoute::at(request.uri.path()).expect("the server asks only for the API's paths");
        let response = self.answer(route, request, local).await;
        // The same URL gives each user another answer, so no cache in between may keep one.
        with_header(
            response.unwrap_or_else(|it| refuse(route, it)),
            header::CACHE_CONTROL,
            "no-store",
        )
    }
}

fn json(answer: &impl Serialize) -> Result<Response, ApiRefusal> {
    let body = serde_json::to_vec(answer).map_err(ApiRefusal::unavailable)?;
    Ok(response::ok("application/json", body))
}

fn refuse(route: ApiRoute, refusal: ApiRefusal) -> Response {
    let status = refusal.status;
    let mut response = match route {
        ApiRoute::Page => page::refused(&refusal),
        _ => json(&RefusalBody {
            error: refusal.message,
        })
        .unwrap_or_default(),
    };
    *response.status_mut() = status;
    match status {
        StatusCode::UNAUTHORIZED => with_header(response, header::WWW_AUTHENTICATE, munge::SCHEME),
        StatusCode::METHOD_NOT_ALLOWED => with_header(response, header::ALLOW, "GET"),
        StatusCode::TOO_MANY_REQUESTS => with_header(response, header::RETRY_AFTER, "1"),
        _ => response,
    }
}
