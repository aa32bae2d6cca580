//! Sends requests from ordinary threads, and sends them again while the store is away.

use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use object_store::ObjectStore;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use tokio::runtime::{Builder, Runtime};

use super::environment::Timing;
use super::fault::{Cause, Fault, Outcome, redact};
use super::lease::Fence;
use super::transport::Clock;

/// A store that has never answered is more likely misspelt than restarting.
const FIRST_CONTACT: Duration = Duration::from_secs(30);
/// A machine that has an identity tells it at once.
const FIRST_CONTACT_WITHOUT_KEYS: Duration = Duration::from_secs(3);
const NOTICE_AFTER: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("store").enable_all().build().expect("threads can be started")
});

/// Unlike tokio's own `block_on`, this also works on a thread of another runtime, such as the web server's.
pub fn wait<T>(work: impl Future<Output = T>) -> T {
    let _timers_and_sockets = RUNTIME.enter();
    futures::executor::block_on(tokio::task::unconstrained(work))
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub trait Backend: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Backend for T {}

/// Shared by all requests, so that a thousand inputs do not each wait out the same outage.
#[derive(Default)]
struct Health {
    has_answered: bool,
    outage: Option<Outage>,
}

struct Outage {
    first_failure: Instant,
    last_failure: Instant,
    announced: bool,
}

pub struct Client {
    pub origin: String,
    pub backend: Box<dyn Backend>,
    pub timing: Timing,
    pub clock: Arc<Clock>,
    pub secrets: Vec<String>,
    /// What to set, if no credentials were found and the machine's own identity is tried.
    pub missing_keys: Option<&'static str>,
    pub fence: Fence,
    health: Mutex<Health>,
}

impl Client {
    pub fn new(origin: String, backend: Box<dyn Backend>, timing: Timing) -> Self {
        let (clock, secrets, missing_keys, fence, health) = Default::default();
        Client { origin, backend, timing, clock, secrets, missing_keys, fence, health }
    }

    /// Runs `attempt` until it succeeds, fails for good, or the store has been away for too long.
    pub async fn retry<T, E, F>(&self, attempt: impl Fn() -> F) -> Outcome<T>
    where
        E: Into<Fault>,
        F: Future<Output = Result<T, E>>,
    {
        let (mut failing_since, mut pause) = (None, Duration::from_millis(50));
        loop {
            match attempt().await.map_err(|error| self.without_secrets(error.into())) {
                Err(fault) if fault.cause == Cause::Passing => {
                    self.bear(fault, *failing_since.get_or_insert_with(Instant::now))?;
                }
                Err(fault) if !matches!(fault.cause, Cause::Missing | Cause::Conflict) => {
                    return Err(self.advise(fault));
                }
                answer => {
                    *locked(&self.health) = Health { has_answered: true, outage: None };
                    return answer;
                }
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Like [`Client::retry`], but while this process holds a lease, no attempt starts unless the lease is safe.
    pub async fn change<T, F>(&self, attempt: impl Fn() -> F) -> Outcome<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.retry(|| async {
            self.fence.check()?;
            attempt().await.map_err(Fault::from)
        })
        .await
    }

    fn without_secrets(&self, fault: Fault) -> Fault {
        Fault { text: redact(fault.text, &self.secrets), ..fault }
    }

    fn advise(&self, mut fault: Fault) -> Fault {
        if let Some(variables) = self.missing_keys.filter(|_| !locked(&self.health).has_answered) {
            fault.text +=
                &format!(". No credentials were found, so this machine's identity was tried: set {variables}");
        }
        fault
    }

    /// Fails if it is time to give up.
    fn bear(&self, fault: Fault, failing_since: Instant) -> Outcome<()> {
        let mut health = locked(&self.health);
        let patience = self.timing.retry.min(match (health.has_answered, self.missing_keys) {
            (true, _) => Duration::MAX,
            (false, None) => FIRST_CONTACT,
            (false, Some(_)) => FIRST_CONTACT_WITHOUT_KEYS,
        });
        let now = Instant::now();
        health.outage.take_if(|outage| now - outage.last_failure > self.timing.retry.max(self.timing.stall * 2));
        let outage = health.outage.get_or_insert(Outage { first_failure: now, last_failure: now, announced: false });
        outage.last_failure = now;
        let waited = now - outage.first_failure.min(failing_since);
        if waited >= patience {
            drop(health);
            return Err(self.advise(Fault { text: format!("{fault}; gave up after {} s", waited.as_secs()), ..fault }));
        }
        if now - outage.first_failure >= NOTICE_AFTER && !std::mem::replace(&mut outage.announced, true) {
            let (origin, seconds) = (&self.origin, patience.as_secs());
            let _ = writeln!(std::io::stderr(), "warning: waiting up to {seconds} s for {origin} ({fault})");
        }
        Ok(())
    }
}
