//! News for a worker. Only the latest matters, so nothing queues.

use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub struct Inbox {
    news: Mutex<News>,
    bell: Notify,
}

#[derive(Clone)]
pub struct News {
    pub pod: Arc<Pod>,
    /// The API no longer has the pod.
    pub gone: bool,
    /// A ConfigMap or Secret that the pod uses has changed.
    pub sources_changed: bool,
    pub eviction: Option<Arc<Eviction>>,
}

pub struct Eviction {
    pub reason: &'static str,
    pub message: String,
    pub grace: Duration,
    /// The node is short of something, and the pod has kept to its own limits.
    pub is_disruption: bool,
}

impl Inbox {
    pub fn new(pod: Arc<Pod>, gone: bool) -> Self {
        Self { news: Mutex::new(News { pod, gone, sources_changed: false, eviction: None }), bell: Notify::new() }
    }

    pub fn pod(&self) -> Arc<Pod> {
        self.news.lock().pod.clone()
    }

    pub fn deliver(&self, pod: Arc<Pod>, gone: bool) {
        let mut news = self.news.lock();
        (news.pod, news.gone) = (pod, gone);
        self.wake();
    }

    /// For a static pod, which no API keeps.
    pub fn amend(&self, change: impl FnOnce(&mut Pod)) {
        change(Arc::make_mut(&mut self.news.lock().pod));
        self.wake();
    }

    pub fn evict(&self, eviction: Eviction) {
        self.news.lock().eviction.get_or_insert(eviction.into());
        self.wake();
    }

    /// The pod has ended, and has given back what it can.
    pub fn settle(&self) {
        self.news.lock().eviction = None;
    }

    pub fn is_being_evicted(&self) -> bool {
        self.news.lock().eviction.is_some()
    }

    pub fn sources_changed(&self) {
        self.news.lock().sources_changed = true;
        self.wake();
    }

    pub fn wake(&self) {
        self.bell.notify_one();
    }

    pub async fn woken(&self) {
        self.bell.notified().await;
    }

    pub fn take(&self) -> News {
        let mut news = self.news.lock();
        let taken = news.clone();
        news.sources_changed = false;
        taken
    }
}
