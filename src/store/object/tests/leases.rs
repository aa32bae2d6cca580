//! The publisher's lease.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;

use super::*;
use crate::store::Lock;

fn take(store: &Bucket, holder: &str) -> Result<Box<dyn Lock>, String> {
    match store.try_lock(path("/lock"), holder).unwrap() {
        Locking::Taken(lock) => Ok(lock),
        Locking::HeldBy(holder) => Err(holder),
    }
}

#[test]
fn a_lease_outlives_its_term_while_it_is_renewed_and_is_free_once_dropped() {
    let network = Flaky::default();
    let (first, second) = (bucket(&network, QUICK), bucket(&network.other_machine(), QUICK));
    let lease = take(&first, "first").unwrap();
    sleep(QUICK.lease * 3);
    assert_eq!(take(&second, "second").err().unwrap(), "first");
    lease.check().unwrap();
    drop(lease);
    assert!(take(&second, "second").is_ok());
}

#[test]
fn of_many_who_try_at_once_one_gets_it() {
    let (network, timing) = (Flaky::default(), Timing { lease: Duration::from_secs(60), ..QUICK });
    for _round in 0..5 {
        let leases: Vec<_> = std::thread::scope(|scope| {
            let tries: Vec<_> = (0..8).map(|_| scope.spawn(|| take(&bucket(&network, timing), "one").ok())).collect();
            tries.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(leases.len(), 1);
    }
}

#[test]
fn an_expired_lease_is_taken_over_and_its_holder_writes_no_more() {
    let network = Flaky::default();
    let (first, second) = (bucket(&network, QUICK), bucket(&network.other_machine(), QUICK));
    first.write(path("/part"), b"old").unwrap();
    let lost = take(&first, "first").unwrap();
    network.knobs.is_down.store(true, SeqCst);
    std::thread::scope(|scope| {
        let late_write = scope.spawn(|| first.write(path("/part"), b"late"));
        let _taken = std::iter::repeat_with(|| take(&second, "second").inspect_err(|_| sleep(QUICK.lease / 8)))
            .find_map(Result::ok);
        network.knobs.is_down.store(false, SeqCst);
        let refusals = [late_write.join().unwrap(), lost.check(), first.delete(path("/part"))];
        assert!(refusals.iter().all(|it| it.as_ref().unwrap_err().to_string().contains("lost its lease")));
        assert!(first.rename(path("/part"), path("/moved")).is_err());
        drop(lost);
        assert_eq!(take(&first, "first").err().unwrap(), "second");
    });
    assert_eq!(first.read(path("/part")).unwrap(), b"old");
}

#[test]
fn a_lease_that_nobody_took_survives_an_outage_longer_than_its_term() {
    let network = Flaky::default();
    let store = bucket(&network, QUICK);
    let lease = take(&store, "first").unwrap();
    network.knobs.is_down.store(true, SeqCst);
    sleep(QUICK.lease * 2);
    network.knobs.is_down.store(false, SeqCst);
    store.write(path("/part"), b"new").unwrap();
    lease.check().unwrap();
}

#[test]
fn a_lost_answer_does_not_lose_the_lease() {
    let network = Flaky::default();
    let store = bucket(&network, QUICK);
    network.knobs.lost_answers.store(1, SeqCst);
    let lease = take(&store, "first").unwrap();
    network.knobs.lost_answers.store(2, SeqCst);
    sleep(QUICK.lease);
    lease.check().unwrap();
}

#[test]
fn expiry_goes_by_the_stores_clock_and_the_holders_term() {
    let network = Flaky::default();
    let first = bucket(&network, Timing { lease: Duration::from_secs(600), ..QUICK });
    let (second, _lease) = (bucket(&network, QUICK), take(&first, "first").unwrap());
    second.0.clock.set(chrono::Utc::now() + Duration::from_secs(500));
    assert!(take(&second, "second").is_err());
    second.0.clock.set(chrono::Utc::now() + Duration::from_secs(700));
    assert!(take(&second, "second").is_ok());
}

#[test]
fn a_store_that_ignores_conditions_is_refused_each_time() {
    let network = Flaky::default();
    network.knobs.ignores_conditions.store(true, SeqCst);
    for _ in 0..2 {
        let error = bucket(&network, QUICK).try_lock(path("/lock"), "first").err().unwrap();
        assert!(error.to_string().starts_with("publishing needs conditional writes"), "{error}");
    }
}

#[test]
fn the_lock_file_of_a_copied_local_lake_holds_nothing() {
    let store = bucket(&Flaky::default(), QUICK);
    store.write(path("/lock"), b"process 7 on host").unwrap();
    assert!(take(&store, "first").is_ok());
}
