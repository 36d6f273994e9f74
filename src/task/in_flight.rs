//! One task for many callers. It is detached, so a caller that hangs up takes nothing from the others.

use std::{convert::Infallible, hash::Hash, sync::Arc};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

/// The tasks under way for each key, oldest first. `About` is what callers judge a task by.
pub(crate) struct InFlight<K, V, About = ()>(Arc<Mutex<Tasks<K, V, About>>>);

type Tasks<K, V, About> = AHashMap<K, Vec<Arc<Task<V, About>>>>;

pub(crate) struct Task<V, About = ()> {
    pub(crate) about: About,
    result: SetOnce<Option<V>>,
}

impl<V: Clone, About> Task<V, About> {
    /// `None` if the task panicked.
    pub(crate) async fn result(&self) -> Option<V> {
        self.result.wait().await.clone()
    }
}

impl<K, V, About> Default for InFlight<K, V, About> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, V, About> InFlight<K, V, About>
where
    K: Copy + Eq + Hash + Send + 'static,
    V: Send + Sync + 'static,
    About: Send + Sync + 'static,
{
    /// Each task holds a reference to the table.
    pub(crate) fn len(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// Joins the first task that `fits`, or else starts what `start` makes of those under way. True if it was started.
    pub(crate) fn join_or_try_start<F: Future<Output = V> + Send + 'static, E>(
        &self,
        key: K,
        fits: impl Fn(&About) -> bool,
        start: impl FnOnce(&[Arc<Task<V, About>>]) -> Result<(About, F), E>,
    ) -> Result<(Arc<Task<V, About>>, bool), E> {
        let mut tasks = self.0.lock();
        let running = tasks.get(&key).map(Vec::as_slice).unwrap_or_default();
        if let Some(task) = running.iter().find(|task| fits(&task.about)) {
            return Ok((task.clone(), false));
        }
        let (about, work) = start(running)?;
        let task = Arc::new(Task { about, result: SetOnce::new() });
        tasks.entry(key).or_default().push(task.clone());
        drop(tasks);
        let running = Running { tasks: self.0.clone(), key, task: task.clone(), result: None };
        tokio::spawn(running.run(work));
        Ok((task, true))
    }
}

impl<K: Copy + Eq + Hash + Send + 'static, V: Send + Sync + 'static> InFlight<K, V> {
    /// Joins the key's task, or else starts `work`. True if it was started.
    pub(crate) fn join_or_start(&self, key: K, work: impl Future<Output = V> + Send + 'static) -> (Arc<Task<V>>, bool) {
        let Ok(joined) = self.join_or_try_start(key, |()| true, |_| Ok::<_, Infallible>(((), work)));
        joined
    }
}

/// However a task ends, dropping this takes it off the table and wakes its callers.
struct Running<K: Eq + Hash, V, About> {
    tasks: Arc<Mutex<Tasks<K, V, About>>>,
    key: K,
    task: Arc<Task<V, About>>,
    result: Option<V>,
}

impl<K: Eq + Hash, V, About> Running<K, V, About> {
    async fn run(mut self, work: impl Future<Output = V>) {
        self.result = Some(work.await);
    }
}

impl<K: Eq + Hash, V, About> Drop for Running<K, V, About> {
    fn drop(&mut self) {
        let mut tasks = self.tasks.lock();
        if let Some(running) = tasks.get_mut(&self.key) {
            running.retain(|task| !Arc::ptr_eq(task, &self.task));
            if running.is_empty() {
                tasks.remove(&self.key);
            }
        }
        let _ = self.task.result.set(self.result.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn task_that_panics_wakes_its_callers_and_makes_way_for_the_next() {
        let tasks = InFlight::<u8, u8>::default();
        let (first, _) = tasks.join_or_start(0, async { panic!("on purpose") });
        let (joined, is_new) = tasks.join_or_start(0, async { 1 });
        assert_eq!((first.result().await, joined.result().await, is_new), (None, None, false));
        assert_eq!(tasks.join_or_start(0, async { 2 }).0.result().await, Some(2));
    }
}
