//! `/metrics`, in Prometheus' text format.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;

use super::Server;

const BOUNDS_S: [f64; 12] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, f64::INFINITY];

#[derive(Default)]
pub struct Metrics {
    routes: Mutex<BTreeMap<&'static str, Route>>,
    rows: AtomicUsize,
}

#[derive(Default)]
struct Route {
    by_status: BTreeMap<u16, u64>,
    within: [u64; BOUNDS_S.len()],
    seconds: f64,
}

impl Metrics {
    pub fn count(&self, route: &'static str, status: u16, took: Duration) {
        let mut routes = self.routes.lock().unwrap_or_else(PoisonError::into_inner);
        let (route, seconds) = (routes.entry(route).or_default(), took.as_secs_f64());
        *route.by_status.entry(status).or_default() += 1;
        route
            .within
            .iter_mut()
            .zip(BOUNDS_S)
            .for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        route.seconds += seconds;
    }

    pub fn count_rows(&self, rows: usize) {
        self.rows.fetch_add(rows, Ordering::Relaxed);
    }
}

pub async fn page(State(server): State<Arc<Server>>) -> Response {
    let (served, routes) =
        (server.current.get(), server.metrics.routes.lock().unwrap_or_else(PoisonError::into_inner));
    let family = |name: &str, kind: &str, help: &str, samples: Vec<String>| {
        let samples: String = samples.iter().map(|sample| format!("toolkit_{name}{sample}\n")).collect();
        format!("# HELP toolkit_{name} {help}\n# TYPE toolkit_{name} {kind}\n{samples}")
    };
    let (mut requests, mut durations) = (Vec::new(), Vec::new());
    for (route, Route { by_status, within, seconds }) in routes.iter() {
        requests.extend(
            by_status
                .iter()
                .map(|(status, count)| format!("{{route=\"{route}\",status=\"{status}\"}} {count}")),
        );
        let bounds = BOUNDS_S.map(|bound| bound.to_string().replace("inf", "+Inf"));
        durations.extend(
            bounds
                .iter()
                .zip(within)
                .map(|(bound, count)| format!("_bucket{{route=\"{route}\",le=\"{bound}\"}} {count}")),
        );
        durations.extend([
            format!("_sum{{route=\"{route}\"}} {seconds}"),
            format!("_count{{route=\"{route}\"}} {}", by_status.values().sum::<u64>()),
        ]);
    }
    let model =
        format!("{{name={:?},digest=\"{}\"}} 1", served.bundle.manifest.name, served.bundle.evidence.digest);
    let families = [
        family("requests_total", "counter", "Requests by route and status.", requests),
        family(
            "request_seconds",
            "histogram",
            "Time from a request to the start of its response.",
            durations,
        ),
        family(
            "rows_total",
            "counter",
            "Rows that /predict has answered.",
            vec![format!(" {}", server.metrics.rows.load(Ordering::Relaxed))],
        ),
        family(
            "queue_length",
            "gauge",
            "Requests that wait for a worker.",
            vec![format!(" {}", served.pool.waiting())],
        ),
        family("model_info", "gauge", "The version that is served.", vec![model]),
    ];
    served.respond("text/plain; version=0.0.4", families.concat())
}
