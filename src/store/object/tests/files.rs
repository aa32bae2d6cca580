//! Reading, writing, listing and moving.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::upload::PART_BYTES;
use super::*;

fn content(size: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

fn walked(store: &Bucket, folder: &str) -> Vec<String> {
    let mut found = Vec::new();
    let visit: &mut Visit = &mut |path, _| found.push(path.display().to_string());
    store.walk(path(folder), &|folder| folder.ends_with("hidden"), visit).unwrap();
    found
}

#[test]
fn a_download_that_breaks_or_stalls_goes_on_at_its_offset() {
    for stalls in [false, true] {
        let network = Flaky::default();
        let (store, mut bytes) = (bucket(&network, QUICK), Vec::new());
        store.write(path("/a"), &content(2500)).unwrap();
        network.knobs.breaks_after.store(1000, SeqCst);
        network.knobs.stalls.store(stalls, SeqCst);
        network.knobs.stutters.store(true, SeqCst);
        store.open(path("/a")).unwrap().read_to_end(&mut bytes).unwrap();
        assert!(bytes == content(2500));
        assert_eq!(network.knobs.bytes_sent.load(SeqCst), 2500);
    }
}

#[test]
fn two_versions_are_never_mixed() {
    for ignores_conditions in [false, true] {
        let network = Flaky::default();
        let store = bucket(&network, QUICK);
        store.write(path("/a"), &content(300_000)).unwrap();
        network.knobs.breaks_after.store(200_000, SeqCst);
        network.knobs.ignores_conditions.store(ignores_conditions, SeqCst);
        let (mut stream, pieces) = (store.open(path("/a")).unwrap(), store.open_ranged(path("/a")).unwrap());
        assert!(pieces.read(1000..290_000).unwrap() == content(290_000)[1000..]);
        store.write(path("/a"), &vec![0; 300_000]).unwrap();
        for error in [stream.read_to_end(&mut Vec::new()).unwrap_err(), pieces.read(200_000..200_001).unwrap_err()] {
            assert!(error.to_string().contains("was replaced"), "{error}");
        }
    }
}

#[test]
fn empty_and_missing_objects_differ() {
    let store = bucket(&Flaky::default(), QUICK);
    store.write(path("/a/empty"), b"").unwrap();
    assert!(store.read(path("/a/empty")).unwrap().is_empty());
    assert_eq!(store.open_ranged(path("/a/empty")).unwrap().size(), 0);
    assert!(matches!(store.stat(path("/a/empty")), Ok(Some(Kind::File(_)))));
    assert_eq!(store.stat(path("/a")).unwrap(), Some(Kind::Folder));
    assert_eq!(store.stat(path("/a/em")).unwrap(), None);
    assert_eq!(store.read(path("/b")).unwrap_err().kind(), io::ErrorKind::NotFound);
    assert_eq!(store.rename(path("/b"), path("/c")).unwrap_err().kind(), io::ErrorKind::NotFound);
    store.delete(path("/b")).unwrap();
}

#[test]
fn a_large_file_goes_in_parts_and_an_unfinished_one_leaves_nothing() {
    let network = Flaky::default();
    let store = bucket(&network, QUICK);
    network.knobs.stutters.store(true, SeqCst);
    for size in [PART_BYTES, 2 * PART_BYTES, 4 * PART_BYTES + 1] {
        store.write(path("/large"), &content(size)).unwrap();
        assert!(store.read(path("/large")).unwrap() == content(size));
    }
    let mut upload = store.create(path("/unfinished")).unwrap();
    upload.write_all(&content(PART_BYTES + 1)).unwrap();
    assert_eq!(network.knobs.open_uploads.load(SeqCst), 1);
    drop(upload);
    assert_eq!(network.knobs.open_uploads.load(SeqCst), 0);
    assert_eq!(walked(&store, "/"), ["/large"]);
}

#[test]
fn folders_are_listed_moved_and_deleted_across_pages_and_failures() {
    for cannot_copy in [false, true] {
        let network = Flaky::default();
        let store = bucket(&network, QUICK);
        let names = ["#1", "50%25", "a b", "c*", "d?", "e+", "é"];
        for name in names.iter().chain(&["hidden/deep/x"]) {
            store.write(&path("/from").join(name), name.as_bytes()).unwrap();
        }
        store.write(path("/from-elsewhere"), b"").unwrap();
        network.knobs.stutters.store(true, SeqCst);
        network.knobs.cannot_copy.store(cannot_copy, SeqCst);
        assert_eq!(walked(&store, "/from"), names.map(|name| format!("/from/{name}")));
        assert_eq!(store.list(path("/from")).unwrap().map(Result::unwrap).count(), names.len() + 1);
        store.move_files(path("/from"), path("/to")).unwrap();
        assert_eq!(store.read(path("/to/50%25")).unwrap(), b"50%25");
        assert_eq!((walked(&store, "/from").len(), walked(&store, "/to").len()), (0, names.len()));
        store.delete_folder(path("/to")).unwrap();
        store.delete_folder(path("/from")).unwrap();
        assert_eq!(store.list(path("/")).unwrap().map(Result::unwrap).collect::<Vec<_>>(), ["from-elsewhere"]);
    }
}

#[test]
fn one_outage_is_waited_out_only_once() {
    let network = Flaky::default();
    let store = bucket(&network, Timing { retry: Duration::from_millis(300), stall: Duration::from_secs(60), ..QUICK });
    network.knobs.is_down.store(true, SeqCst);
    let start = Instant::now();
    assert!(store.read(path("/a")).unwrap_err().to_string().starts_with("connection reset; gave up after"));
    assert!(start.elapsed() >= Duration::from_millis(300));
    network.knobs.requests.store(0, SeqCst);
    assert!(store.read(path("/b")).is_err());
    assert_eq!(network.knobs.requests.load(SeqCst), 1);
    network.knobs.is_down.store(false, SeqCst);
    store.write(path("/a"), b"back").unwrap();
}

#[test]
fn a_rewrite_within_one_second_changes_the_fingerprint() {
    let store = bucket(&Flaky::default(), QUICK);
    let [first, second] = [b"a", b"b"].map(|bytes| {
        store.write(path("/a"), bytes).unwrap();
        store.stat(path("/a")).unwrap()
    });
    assert_ne!(first, second);
}
