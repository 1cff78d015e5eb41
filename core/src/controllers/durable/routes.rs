//! Which workers can run a class of rows, and how many of those rows could soon start.

use super::Setup;
use crate::controllers::Cx;
use crate::filter::Filter;
use crate::ids::LinkId;
use crate::store::Template;
use crate::task::{Kind, Options};
use crate::terms::{Needs, Terms};
use crate::time::Time;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// A task that ends within this time of its claim earns its route a larger window.
const QUICK: Duration = Duration::from_millis(150);
const GROWTH: usize = 3;
const MAX_EXTRA: usize = 4096;
/// What was earned is lost after this long without a quick task.
const KEPT_FOR: Duration = Duration::from_secs(1);
/// Unused routes are dropped when there are this many.
const MAX_ROUTES: usize = 4096;
/// The most types of task that a process makes a `Kind` for.
const MAX_KINDS: usize = 1 << 16;

/// A type's name and version, and the labels and resources that its worker must have.
pub(super) type RouteKey = (String, u32, String, String);

/// Some workers, and what each task takes of one. Routes with the same compete for places.
pub(super) type Places = (Arc<[LinkId]>, Needs);

pub(super) struct Route {
    /// Without these no node can run it.
    pub runnable: Option<(&'static Kind, Options)>,
    pub workers: Arc<[LinkId]>,
    view: Option<u32>,
    /// The claimed tasks that have not ended.
    held: usize,
    extra: usize,
    earned: Time,
}

impl Route {
    pub fn places(&self) -> Places {
        let needs = self.runnable.as_ref().map(|(_, options)| options.terms().needs().clone());
        (self.workers.clone(), needs.unwrap_or_default())
    }

    pub fn extra(&self, now: Time) -> usize {
        if now.since(self.earned) < KEPT_FOR { self.extra } else { 0 }
    }
}

/// A node claims tasks that only its workers have registered. Their kinds are kept for good.
pub(super) fn kind_named(name: &str, version: u32) -> Option<&'static Kind> {
    static KINDS: Mutex<BTreeMap<(String, u32), &Kind>> = Mutex::new(BTreeMap::new());
    let mut kinds = KINDS.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (name.to_owned(), version);
    let make = || &*Box::leak(Box::new(Kind::new(name.to_owned().leak(), version)));
    (kinds.len() < MAX_KINDS || kinds.contains_key(&key))
        .then(|| *kinds.entry(key).or_insert_with(make))
}

pub(super) fn labels_of(text: &str) -> Result<BTreeMap<String, String>, String> {
    serde_json::from_str(text)
        .map_err(|error| format!("its labels are no JSON object of strings: {error}"))
}

fn needing(text: &str) -> Result<Terms, String> {
    let needs: Needs = serde_json::from_str(text)
        .map_err(|error| format!("its needs are no JSON object of counts: {error}"))?;
    let mut terms = Terms::default();
    needs.into_iter().for_each(|(name, amount)| terms.need(name, amount));
    Ok(terms)
}

/// A claim takes the cluster's permits too, so that one count holds for it and for ordinary tasks.
pub(super) fn terms_of(template: &Template) -> Result<Terms, String> {
    let mut terms = needing(&template.needs)?;
    template.limit.iter().for_each(|(key, size)| terms.cap(key.clone(), *size, None));
    template.rate.iter().for_each(|it| terms.cap(it.name.clone(), it.count, Some(it.period)));
    Ok(terms)
}

/// `None` if they are empty, which spares the owner some work.
pub(super) fn shared(terms: Terms) -> Option<Arc<Terms>> {
    (terms != Terms::default()).then(|| Arc::new(terms))
}

#[derive(Default)]
pub(super) struct Routes(BTreeMap<Arc<RouteKey>, Route>);

impl Routes {
    /// The route, as of the present view.
    pub fn get(&mut self, key: RouteKey, setup: &Setup, cx: &mut Cx) -> (Arc<RouteKey>, &Route) {
        if self.0.len() >= MAX_ROUTES && !self.0.contains_key(&key) {
            self.0.retain(|_, route| route.held > 0);
        }
        let entry = self.0.entry(Arc::new(key));
        let key = entry.key().clone();
        let route = entry.or_insert_with(|| {
            let (runnable, workers, view, held, extra, earned) = Default::default();
            Route { runnable, workers, view, held, extra, earned }
        });
        refresh(&key, route, setup, cx);
        (key, route)
    }

    pub fn of(
        &mut self,
        template: &Template,
        setup: &Setup,
        cx: &mut Cx,
    ) -> (Arc<RouteKey>, &Route) {
        let Template { name, version, labels, needs, .. } = template;
        self.get((name.clone(), *version, labels.clone(), needs.clone()), setup, cx)
    }

    /// How many more tasks for exactly these places could soon start. One more than there are places
    /// for is always claimed, or ordinary tasks that kept them busy would starve the durable ones.
    pub fn room(
        &mut self,
        places @ (workers, needs): &Places,
        extra: usize,
        setup: &Setup,
        cx: &mut Cx,
    ) -> usize {
        let mut held = 0;
        for (key, route) in self.0.iter_mut().filter(|(_, route)| route.held > 0) {
            refresh(key, route, setup, cx);
            held += if route.places() == *places { route.held } else { 0 };
        }
        let slots: usize =
            workers.iter().map(|link| cx.owner.places_left_by_others(*link, needs)).sum();
        (slots + 1 + extra).saturating_sub(held).min(MAX_EXTRA) * usize::from(!workers.is_empty())
    }

    pub fn count_in(&mut self, key: &RouteKey) {
        self.0.get_mut(key).expect("it has just been looked up").held += 1;
    }

    /// A task has ended, this long after its claim, and has run or not.
    pub fn count_out(&mut self, key: &RouteKey, took: Duration, has_run: bool, now: Time) {
        let route = self.0.get_mut(key).expect("a route with tasks is kept");
        route.held -= 1;
        route.extra = route.extra(now);
        if has_run && took < QUICK {
            route.extra = MAX_EXTRA.min(route.extra + GROWTH);
            route.earned = now;
        } else {
            route.extra = route.extra.saturating_sub(1);
        }
    }
}

fn refresh(
    (name, version, labels, needs): &RouteKey,
    route: &mut Route,
    setup: &Setup,
    cx: &mut Cx,
) {
    if route.view.replace(cx.owner.view()) == Some(cx.owner.view()) {
        return;
    }
    if route.runnable.is_none()
        && cx.owner.members().any(|member| member.runs(name, *version))
        && let Ok(labels) = labels_of(labels)
        && let Ok(terms) = needing(needs).map(shared)
    {
        let mapping = setup.mappings.get(name.as_str()).unwrap_or(&setup.default_mapping);
        let options = Options {
            filter: Filter::labelled(labels),
            terms,
            ..Options::with_mapping(mapping.clone())
        };
        // Only a type that is registered here can describe its tasks.
        let registered = setup.kinds.iter().find(|it| (it.name, it.version) == (name, *version));
        route.runnable =
            registered.copied().or_else(|| kind_named(name, *version)).map(|kind| (kind, options));
    }
    let workers =
        route.runnable.as_ref().map(|(kind, options)| cx.owner.open_to(kind, options, cx.io.fx));
    route.workers = workers.unwrap_or_default().into();
}
