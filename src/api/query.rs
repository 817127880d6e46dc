//! The API's routes, and the parameters in a request's query, which are named after the commands'
//! flags. The client writes them and the server reads them.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::limits::MOST_QUERY_BYTES;
use super::prices::CostTerms;
use super::refusal::ApiRefusal;
use crate::commands::bill::period;
use crate::commands::cost::{MOST_CURRENCY_CHARACTERS, PUE_LIMITS};
use crate::commands::rate_file::RateKind;
use crate::model::readable::escaped;
use crate::model::text::excerpt;
use crate::query::OwnerFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiRoute {
    Job,
    Jobs,
    Report,
    Page,
}

const OF_EVERY_ROUTE: &str = "cluster pue price currency carbon_intensity";

impl ApiRoute {
    pub fn at(path: &str) -> Option<Self> {
        [Self::Job, Self::Jobs, Self::Report, Self::Page]
            .into_iter()
            .find(|route| route.path() == path)
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Job => "/api/v1/job",
            Self::Jobs => "/api/v1/jobs",
            Self::Report => "/api/v1/report",
            Self::Page => "/my-jobs",
        }
    }

    fn parameters(self) -> impl Iterator<Item = &'static str> + Clone {
        let own = match self {
            Self::Job => "id raw owner",
            Self::Jobs => "from to user account partition all_users expand_arrays sort limit",
            Self::Report => "from to user account partition by sort whole_node spread_overhead",
            Self::Page => "id from to user account partition all_users expand_arrays sort limit",
        };
        own.split(' ').chain(OF_EVERY_ROUTE.split(' '))
    }
}

/// `docs/reference/api.md` describes each parameter. A list has commas between its items.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ApiQuery {
    pub id: Option<String>,
    pub raw: Option<bool>,
    pub owner: Option<String>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub all_users: Option<bool>,
    pub expand_arrays: Option<bool>,
    pub by: Option<String>,
    pub sort: Option<String>,
    pub limit: Option<usize>,
    pub whole_node: Option<bool>,
    pub spread_overhead: Option<bool>,
    pub cluster: Option<String>,
    pub pue: Option<f64>,
    pub price: Option<f64>,
    pub currency: Option<String>,
    pub carbon_intensity: Option<f64>,
}

fn wrong(name: &str, remedy: impl std::fmt::Display) -> ApiRefusal {
    ApiRefusal::bad_request(format_args!(
        "the parameter {} is wrong: {remedy}",
        escaped(&excerpt(name.as_bytes()))
    ))
}

impl ApiQuery {
    /// An empty value counts as none, since a form sends those.
    pub(super) fn parse(route: ApiRoute, text: &str) -> Result<Self, ApiRefusal> {
        if text.len() > MOST_QUERY_BYTES {
            return Err(ApiRefusal::bad_request(
                "the query is over 16 KiB. Ask for fewer jobs at once",
            ));
        }
        let mut pairs: Vec<(String, String)> =
            serde_urlencoded::from_str(text).map_err(ApiRefusal::bad_request)?;
        pairs.retain(|(_, value)| !value.trim().is_empty());
        let read = |pairs: &[(String, String)]| {
            serde_urlencoded::from_str::<Self>(
                &serde_urlencoded::to_string(pairs).unwrap_or_default(),
            )
        };
        // Each is first read by itself, because the library's errors do not name the parameter.
        for pair @ (name, _) in &pairs {
            if !route.parameters().any(|known| known == name) {
                let known = Vec::from_iter(route.parameters()).join(", ");
                return Err(wrong(
                    name,
                    format_args!("{} takes only {known}", route.path()),
                ));
            }
            read(std::slice::from_ref(pair)).map_err(|error| wrong(name, error))?;
        }
        read(&pairs).map_err(|error| {
            ApiRefusal::bad_request(format_args!("{error}. Give each parameter once"))
        })
    }

    /// The route's path with this query.
    pub(super) fn target(&self, route: ApiRoute) -> String {
        let query = serde_urlencoded::to_string(self).expect("it has only plain values");
        match query.is_empty() {
            true => route.path().into(),
            false => format!("{}?{query}", route.path()),
        }
    }

    /// `from` and `to`, in Unix seconds.
    pub(super) fn times(&self) -> Result<(Option<i64>, Option<i64>), ApiRefusal> {
        let parse = |name, text: &Option<String>| {
            (text.as_deref().map(period::parse_time).transpose())
                .map_err(|remedy| wrong(name, remedy))
        };
        Ok((parse("from", &self.from)?, parse("to", &self.to)?))
    }

    pub(super) fn filter(&self) -> OwnerFilter {
        let names = |list: &Option<String>| items(list).map(String::from).collect();
        OwnerFilter {
            accounts: names(&self.account),
            users: names(&self.user),
            partitions: names(&self.partition),
        }
    }

    pub(super) fn has_cost_terms(&self) -> bool {
        self.pue.or(self.price).or(self.carbon_intensity).is_some()
    }

    /// The site's terms, with each that the caller has given in its place.
    pub(super) fn cost_terms(&self, site: &CostTerms) -> Result<CostTerms, ApiRefusal> {
        let within = |name, value: Option<f64>, (least, most): (f64, f64)| match value {
            Some(value) if !(least..=most).contains(&value) => Err(wrong(
                name,
                format_args!("give a number from {least} to {most}"),
            )),
            value => Ok(value),
        };
        let (mut assumed, mut rates) = site.clone();
        assumed.pue = within("pue", self.pue, PUE_LIMITS)?.or(assumed.pue);
        if let Some(currency) = &self.currency
            && (self.price.is_none() || currency.chars().count() > MOST_CURRENCY_CHARACTERS)
        {
            return Err(wrong(
                "currency",
                "give a short name such as EUR, and only with a price",
            ));
        }
        if let Some(price) = within("price", self.price, RateKind::Price.limits())? {
            (assumed.price_per_kwh, assumed.currency) = (Some(price), self.currency.clone());
            (assumed.price_file, rates.price) = (None, None);
        }
        if let Some(grams) = within(
            "carbon_intensity",
            self.carbon_intensity,
            RateKind::Carbon.limits(),
        )? {
            (
                assumed.carbon_grams_per_kwh,
                assumed.carbon_file,
                rates.carbon,
            ) = (Some(grams), None, None);
        }
        Ok((assumed, rates))
    }
}

pub fn items(list: &Option<String>) -> impl Iterator<Item = &str> {
    let all = list.iter().flat_map(|list| list.split(','));
    all.map(str::trim).filter(|item| !item.is_empty())
}

/// The word by which a flag or a parameter chooses this value.
pub fn word_for(value: &impl ValueEnum) -> String {
    (value.to_possible_value()).map_or(String::new(), |it| it.get_name().into())
}

/// Reads such a word from the parameter `name`.
pub fn chosen<T: ValueEnum>(name: &str, word: &str) -> Result<T, ApiRefusal> {
    T::from_str(word.trim(), true).map_err(|_| {
        let words = Vec::from_iter(T::value_variants().iter().map(word_for));
        wrong(name, format_args!("give one of {}", words.join(", ")))
    })
}
