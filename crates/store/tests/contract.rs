//! What every back end must do.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::{fs, net::TcpStream, process::Command, sync::Arc};

use keelson_api::core::v1::ConfigMap;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{Object, ObjectKey, Shared, json};
use keelson_grpc::Trust;
use keelson_store::{Codec, DataFolder, EtcdSettings, Mutation, Revision, Scan, Store, StoreError, Write};
use keelson_testbed::{EtcdCluster, Host, in_host, wait_until};
use tempfile::TempDir;
use tokio::runtime::Runtime;

struct Json;

impl Codec for Json {
    fn encode(&self, object: &dyn Object) -> Result<Vec<u8>, String> {
        Ok(json::to_vec(object))
    }

    fn decode(&self, bytes: &[u8]) -> Result<Box<dyn Object>, String> {
        Ok(Box::new(json::parse::<ConfigMap>(bytes).map_err(|error| error.to_string())?))
    }
}

enum Place {
    Sqlite(TempDir),
    Etcd(EtcdSettings),
}

impl Place {
    async fn open(&self) -> Store {
        match self {
            Self::Sqlite(folder) => open(folder),
            Self::Etcd(settings) => Store::open_etcd(settings, Arc::new(Json)).await.unwrap(),
        }
    }
}

fn with_etcd(test: impl AsyncFnOnce(EtcdSettings)) {
    EtcdCluster::fetch();
    in_host(|| {
        let cluster = EtcdCluster::new(&[Host::ADDRESS]);
        let words = cluster.member(Host::ADDRESS);
        let mut member = Command::new(&words[0]).args(&words[1..]).spawn().unwrap();
        wait_until("etcd to listen", || TcpStream::connect((Host::ADDRESS, 2379)).is_ok());
        let [authorities, certificate, key] = cluster.files().map(|file| fs::read(file).unwrap());
        let trust = Trust { authorities, identity: Some((certificate, key)) };
        Runtime::new().unwrap().block_on(test(EtcdSettings {
            servers: cluster.urls(),
            trust,
            keys_fingerprint: "ours".into(),
        }));
        member.kill().and_then(|()| member.wait()).unwrap();
    });
}

macro_rules! on_both {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn sqlite() {
                Runtime::new().unwrap().block_on($name(&Place::Sqlite(TempDir::new().unwrap())));
            }

            #[test]
            fn etcd() {
                with_etcd(async |settings| $name(&Place::Etcd(settings)).await);
            }
        }
    )*};
}

on_both!(
    of_racing_writers_exactly_one_wins_each_round,
    snapshots_and_watches_agree_with_a_model_across_compaction_and_restart,
    compacting_everything_keeps_the_revision_and_the_deletions,
    a_bookmark_passes_other_collections_but_no_unread_change
);

fn open(folder: &TempDir) -> Store {
    Store::open_sqlite(&DataFolder::open(folder.path()).unwrap(), Arc::new(Json)).unwrap()
}

fn object(key: &ObjectKey, text: &str) -> Box<dyn Object> {
    let metadata = ObjectMeta::named(&key.namespace, &key.name);
    Box::new(ConfigMap { metadata, data: [("text", text)].into(), ..ConfigMap::default() })
}

fn text(object: &Shared) -> String {
    object.downcast_ref::<ConfigMap>().unwrap().data.text("text").into()
}

async fn write(
    store: &Store,
    key: &ObjectKey,
    expected: Option<Revision>,
    mutation: Mutation,
) -> Result<Revision, StoreError> {
    let write = Write { collection: store.collection("c"), key: key.clone(), expected, mutation, author: "me".into() };
    Ok(store.write(write).await?.revision)
}

/// Reads a namespace in pages of three.
async fn read(store: &Store, namespace: &str, at: Revision) -> Result<Vec<(ObjectKey, Revision)>, StoreError> {
    let mut seen: Vec<(ObjectKey, Revision)> = Vec::new();
    let mut promised = None;
    loop {
        let scan = Scan { namespace, after: seen.last().map(|last| &last.0), at: Some(at), limit: 3, filter: None };
        let page = store.scan(&store.collection("c"), scan).await?;
        assert!(promised.is_none_or(|count| count == page.items.len() + page.remaining.unwrap_or(0)));
        promised = page.remaining;
        seen.extend(page.items.iter().map(|item| (item.meta().key(), item.meta().revision())));
        if !page.more {
            return Ok(seen);
        }
    }
}

async fn of_racing_writers_exactly_one_wins_each_round(place: &Place) {
    let key = ObjectKey::new("", "a");
    let (store, mut expected) = (place.open().await, None);
    let start = store.revision();
    for _ in 0..20 {
        let mut racers = tokio::task::JoinSet::new();
        for _ in 0..8 {
            let (store, key) = (store.clone(), key.clone());
            racers.spawn(async move { write(&store, &key, expected, Mutation::Put(object(&key, ""))).await });
        }
        let (won, lost): (Vec<_>, Vec<_>) = racers.join_all().await.into_iter().partition(Result::is_ok);
        assert_eq!(lost, vec![Err(StoreError::Conflict); 7]);
        expected = won[0].clone().ok();
    }
    assert_eq!(store.revision(), start + 20);
}

/// Values are large enough that most of the history has left memory.
async fn snapshots_and_watches_agree_with_a_model_across_compaction_and_restart(place: &Place) {
    let mut random = fastrand::Rng::with_seed(3);
    let mut store = place.open().await;
    let mut states = BTreeMap::from([(store.revision(), BTreeMap::<ObjectKey, Revision>::new())]);
    for step in 0..301 - store.revision() {
        let mut state = states.values().next_back().unwrap().clone();
        let key = ObjectKey::new(random.choice(["a", "a-b", "b"]).unwrap(), &random.u8(..6).to_string());
        let expected = state.remove(&key);
        let revision = if expected.is_some() && random.u8(..3) == 0 {
            write(&store, &key, expected, Mutation::Delete).await.unwrap()
        } else {
            let put = Mutation::Put(object(&key, &"x".repeat(30_000)));
            *state.entry(key.clone()).or_insert(write(&store, &key, expected, put).await.unwrap())
        };
        states.insert(revision, state);
        match step {
            150 => store.compact(100).await.unwrap(),
            200 => store = place.open().await,
            _ => {}
        }
    }

    for at in [100, 190, 240, 295, 301] {
        for namespace in ["", "a"] {
            let wanted =
                states[&at].clone().into_iter().filter(|(key, _)| namespace.is_empty() || key.namespace == "a");
            assert_eq!(read(&store, namespace, at).await.unwrap(), wanted.collect::<Vec<_>>(), "at {at}");
        }
    }
    assert_eq!(read(&store, "", 99).await, Err(StoreError::Compacted { wanted: 99, oldest: 100 }));
    assert_eq!(read(&store, "", 302).await, Err(StoreError::FutureRevision { wanted: 302, current: 301 }));
    assert!(store.watch(store.collection("c"), 99).next().await.is_err());

    let (mut cursor, mut seen) = (store.watch(store.collection("c"), 100), 100);
    assert!(cursor.has_backlog());
    while seen < 301 {
        for change in cursor.next().await.unwrap() {
            let revision_of = |object: &Option<Shared>| object.as_ref().map(|object| object.meta().revision());
            assert_eq!(change.revision, seen + 1);
            assert_eq!(revision_of(&change.old), states[&seen].get(&change.key).copied());
            assert_eq!(revision_of(&change.new), states[&change.revision].get(&change.key).copied());
            seen += 1;
        }
    }
    assert!(!cursor.has_backlog());
}

async fn compacting_everything_keeps_the_revision_and_the_deletions(place: &Place) {
    let key = ObjectKey::new("", "a");
    let store = place.open().await;
    let created = write(&store, &key, None, Mutation::Put(object(&key, ""))).await.unwrap();
    let deleted = write(&store, &key, Some(created), Mutation::Delete).await.unwrap();
    store.compact(deleted).await.unwrap();
    let store = place.open().await;
    assert_eq!((store.revision(), store.collection("c").count()), (deleted, 0));
}

async fn a_bookmark_passes_other_collections_but_no_unread_change(place: &Place) {
    let key = ObjectKey::new("", "a");
    let store = place.open().await;
    let start = store.revision();
    let [mut busy, mut quiet] = ["c", "other"].map(|name| store.watch(store.collection(name), start));
    write(&store, &key, None, Mutation::Put(object(&key, ""))).await.unwrap();
    assert_eq!((busy.bookmark(), quiet.bookmark()), (start, start + 1));
    let too_large = write(&store, &key, Some(start + 1), Mutation::Put(object(&key, &"x".repeat(2 << 20)))).await;
    assert!(matches!(too_large, Err(StoreError::TooLarge { .. })));
    write(&store, &key, Some(start + 1), Mutation::Put(object(&key, &"x".repeat(1531 << 10)))).await.unwrap();
}

#[tokio::test]
async fn a_lost_renewal_reuses_no_revision_and_expires_watches() {
    let (folder, key) = (TempDir::new().unwrap(), ObjectKey::new("", "a"));
    let store = open(&folder);
    let mut revision = write(&store, &key, None, Mutation::Put(object(&key, "first"))).await.unwrap();
    for mutation in [Mutation::Renew, Mutation::Renew, Mutation::Put] {
        revision = write(&store, &key, Some(revision), mutation(object(&key, "kept"))).await.unwrap();
    }
    store.compact(revision).await.unwrap();
    let renewed = write(&store, &key, Some(revision), Mutation::Renew(object(&key, "lost"))).await.unwrap();
    assert_eq!(text(&store.collection("c").get(&key).unwrap()), "lost");

    let store = open(&folder);
    assert_eq!(text(&store.collection("c").get(&key).unwrap()), "kept");
    assert!(store.revision() > renewed);
    assert!(matches!(store.watch(store.collection("c"), renewed).next().await, Err(StoreError::Compacted { .. })));
    let deleted = write(&store, &key, Some(revision), Mutation::Delete).await.unwrap();
    store.compact(deleted).await.unwrap();
    assert_eq!(open(&folder).collection("c").count(), 0);
}

#[test]
fn each_store_on_one_etcd_reads_what_another_has_written() {
    with_etcd(async |settings| {
        let (place, key, mut expected) = (Place::Etcd(settings), ObjectKey::new("", "a"), None);
        let stores = [place.open().await, place.open().await];
        for round in 0..100 {
            let (writer, reader) = (&stores[round % 2], &stores[1 - round % 2]);
            let put = || Mutation::Put(object(&key, &round.to_string()));
            let written = write(writer, &key, expected, put()).await.unwrap();
            if round % 3 == 0 {
                assert_eq!(write(reader, &key, expected, put()).await, Err(StoreError::Conflict));
            } else {
                reader.barrier().await.unwrap();
            }
            assert_eq!(text(&reader.collection("c").get(&key).unwrap()), round.to_string());
            expected = Some(written);
        }
    });
}

#[test]
fn a_copy_in_etcd_carries_on_above_the_old_revisions_and_belongs_to_its_keys() {
    with_etcd(async |settings| {
        let folder = TempDir::new().unwrap();
        let (old, keys) =
            (open(&folder), Vec::from_iter((0..600).map(|number| ObjectKey::new("n", &number.to_string()))));
        for key in &keys {
            write(&old, key, None, Mutation::Put(object(key, &key.name))).await.unwrap();
        }
        assert_eq!(old.copy_to_etcd(&settings).await, Ok(600));
        assert!(old.copy_to_etcd(&settings).await.unwrap_err().to_string().contains("already"));

        let new = Store::open_etcd(&settings, Arc::new(Json)).await.unwrap();
        for key in &keys {
            let copy = new.collection("c").get(key).unwrap();
            assert!(text(&copy) == key.name && copy.meta().revision() > old.revision());
        }
        assert!(matches!(
            new.watch(new.collection("c"), old.revision()).next().await,
            Err(StoreError::Compacted { .. })
        ));
        assert_eq!(write(&new, &keys[0], Some(old.revision()), Mutation::Delete).await, Err(StoreError::Conflict));
        let stranger =
            Store::open_etcd(&EtcdSettings { keys_fingerprint: "theirs".into(), ..settings }, Arc::new(Json)).await;
        assert!(stranger.err().unwrap().to_string().contains("other keys"));
    });
}

#[test]
fn a_folder_in_use_or_of_unknown_format_is_refused() {
    let folder = TempDir::new().unwrap();
    let claim = DataFolder::claim(folder.path()).unwrap();
    assert!(matches!(DataFolder::claim(folder.path()), Err(StoreError::InUse(_))));
    drop(claim);
    fs::write(folder.path().join("format"), "2\n").unwrap();
    assert!(matches!(DataFolder::claim(folder.path()), Err(StoreError::UnknownFormat { found, .. }) if found == "2"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
