//! What the server counts, in Prometheus' text format.

use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use strum::VariantArray;

use super::verdict::AnsweredBy;

const BUCKETS_S: [f64; 11] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    request_seconds: HistogramVec,
    rows: IntCounter,
    answers: IntCounterVec,
    queue_length: IntGauge,
    model_info: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let requests = Opts::new("toolkit_requests_total", "Requests by route and status.");
        let request_seconds = HistogramOpts::new(
            "toolkit_request_seconds",
            "Time from a request to the start of its response.",
        );
        let model_info = Opts::new("toolkit_model_info", "The version that is served.");
        let metrics = Self {
            registry: Registry::new(),
            requests: IntCounterVec::new(requests, &["route", "status"])?,
            request_seconds: HistogramVec::new(request_seconds.buckets(BUCKETS_S.to_vec()), &["route"])?,
            rows: IntCounter::new("toolkit_rows_total", "Rows that /predict has answered.")?,
            answers: IntCounterVec::new(
                Opts::new("toolkit_answers_total", "Rows by who answered."),
                &["by"],
            )?,
            queue_length: IntGauge::new("toolkit_queue_length", "Requests that wait for a worker.")?,
            model_info: IntGaugeVec::new(model_info, &["name", "digest"])?,
        };
        metrics.registry.register(Box::new(metrics.requests.clone()))?;
        metrics.registry.register(Box::new(metrics.request_seconds.clone()))?;
        metrics.registry.register(Box::new(metrics.rows.clone()))?;
        metrics.registry.register(Box::new(metrics.answers.clone()))?;
        for by in AnsweredBy::VARIANTS {
            metrics.answers.with_label_values(&[by.name()]);
        }
        metrics.registry.register(Box::new(metrics.queue_length.clone()))?;
        metrics.registry.register(Box::new(metrics.model_info.clone()))?;
        Ok(metrics)
    }

    pub fn count_request(&self, route: &str, status: StatusCode, took: Duration) {
        self.requests.with_label_values(&[route, status.as_str()]).inc();
        self.request_seconds.with_label_values(&[route]).observe(took.as_secs_f64());
    }

    pub fn count_rows(&self, rows: usize) {
        self.rows.inc_by(rows as u64);
    }

    pub fn count_answer(&self, by: AnsweredBy) {
        self.answers.with_label_values(&[by.name()]).inc();
    }

    /// The arguments are those of the version that is served now.
    pub fn render(&self, name: &str, digest: &str, queue_length: usize) -> Result<String> {
        self.queue_length.set(queue_length as i64);
        // A version that has left the channel must not keep its series.
        self.model_info.reset();
        self.model_info.with_label_values(&[name, digest]).set(1);
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_server_prints_its_zeros() {
        let page = Metrics::new().unwrap().render("tiny", "abc", 0).unwrap();
        assert!(page.contains("\ntoolkit_rows_total 0\n"), "{page}");
        assert!(page.contains("\ntoolkit_queue_length 0\n"), "{page}");
    }

    #[test]
    fn a_request_is_counted_by_route_and_status_and_in_every_wider_bucket() {
        let metrics = Metrics::new().unwrap();
        metrics.count_request("/predict", StatusCode::OK, Duration::from_millis(500));
        let page = metrics.render("tiny", "abc", 0).unwrap();
        let lines = [
            r#"toolkit_requests_total{route="/predict",status="200"} 1"#,
            r#"toolkit_request_seconds_bucket{route="/predict",le="0.0005"} 0"#,
            r#"toolkit_request_seconds_bucket{route="/predict",le="1"} 1"#,
            r#"toolkit_request_seconds_bucket{route="/predict",le="+Inf"} 1"#,
            r#"toolkit_request_seconds_sum{route="/predict"} 0.5"#,
            r#"toolkit_request_seconds_count{route="/predict"} 1"#,
        ];
        for expected in lines {
            assert!(page.lines().any(|line| line == expected), "{expected} is not in {page}");
        }
    }

    #[test]
    fn only_the_version_that_is_served_is_named() {
        let metrics = Metrics::new().unwrap();
        metrics.render("old", "abc", 0).unwrap();
        let page = metrics.render("new", "def", 0).unwrap();
        let named: Vec<&str> = page.lines().filter(|line| line.starts_with("toolkit_model_info")).collect();
        assert_eq!(named, [r#"toolkit_model_info{digest="def",name="new"} 1"#]);
    }
}
