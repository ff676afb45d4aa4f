//! Plugins by name, and how a configuration chooses among them.

use keelson_api::core::v1::Pod;
use keelson_api::gates::{FeatureGates, Switch};
use serde_json::{Map, Value};

use crate::config::{Backoff, ConfigError, Configuration, PluginSet, Profile};
use crate::framework::{Enabled, Framework};
use crate::plugin::{Plugin, Point};
use crate::plugins::{BUILT_IN, GATED, NOT_BUILT};

const DEFAULT_NAME: &str = "default-scheduler";
const EVERY_POINT: &str = "multiPoint";
const POINTS: [(&str, Point); 9] = [
    ("queueSort", Point::QueueSort),
    ("preEnqueue", Point::PreEnqueue),
    ("filter", Point::Filter),
    ("postFilter", Point::PostFilter),
    ("score", Point::Score),
    ("reserve", Point::Reserve),
    ("permit", Point::Permit),
    ("preBind", Point::PreBind),
    ("bind", Point::Bind),
];
/// A plugin runs at each of these as part of its work at the second.
const MERGED_POINTS: [(&str, Point); 3] =
    [("preFilter", Point::Filter), ("preScore", Point::Score), ("postBind", Point::Bind)];

/// Makes a plugin from its arguments, or says what is wrong with them.
pub type Factory = fn(&Value) -> Result<Box<dyn Plugin>, String>;

#[derive(Clone, Copy)]
pub struct Registration {
    pub name: &'static str,
    pub points: &'static [Point],
    /// That of its score, unless a profile gives another.
    pub weight: u32,
    pub factory: Factory,
}

pub struct Registry {
    /// In the order in which they run.
    plugins: Vec<Registration>,
    /// So many of those, from the first, are in a profile unless it says otherwise.
    defaults: usize,
    reuses_filters: bool,
}

/// All that a configuration decides.
pub struct Setup {
    pub(crate) profiles: Vec<Framework>,
    pub(crate) backoff: Backoff,
    pub(crate) reuses_filters: bool,
    /// What it asks for in vain.
    pub warnings: Vec<String>,
}

impl Setup {
    pub(crate) fn profile_of(&self, pod: &Pod) -> Option<&Framework> {
        self.profiles.iter().find(|profile| profile.name == pod.spec.scheduler_name)
    }
}

/// What a profile makes of one plugin.
struct Choice {
    plugin: Registration,
    points: Vec<Point>,
}

impl Registry {
    /// A gated plugin is a default one while its gate is on. Otherwise, a profile can name it.
    pub fn built_in(gates: &FeatureGates) -> Self {
        let gated =
            |on: bool| GATED.iter().filter(move |(gate, _)| gates.is_on(*gate) == on).map(|(_, plugin)| *plugin);
        let mut plugins: Vec<Registration> = BUILT_IN.into_iter().chain(gated(true)).collect();
        let defaults = plugins.len();
        plugins.extend(gated(false));
        Self { plugins, defaults, reuses_filters: gates.is_on(Switch::EquivalenceClassCache) }
    }

    /// Lets profiles name the plugin.
    pub fn register(&mut self, plugin: Registration) {
        self.plugins.push(plugin);
    }

    pub fn build(&self, configuration: &Configuration) -> Result<Setup, ConfigError> {
        let (mut profiles, mut warnings) = (Vec::<Framework>::new(), configuration.warnings.clone());
        let unconfigured = configuration.profiles.is_empty().then(Profile::default);
        for profile in configuration.profiles.iter().chain(&unconfigured) {
            let name = profile.scheduler_name.as_deref().unwrap_or(DEFAULT_NAME);
            let failed = |why: &str| ConfigError(format!("the profile {name:?}: {why}"));
            let plugins = self.enable(profile, &mut warnings).map_err(|why| failed(&why))?;
            let percentage = profile.percentage_of_nodes_to_score.or(configuration.percentage_of_nodes_to_score);
            let framework =
                Framework { name: name.into(), plugins, percentage_to_score: percentage.unwrap_or(0) as usize };
            let sorters = |profile: &Framework| profile.at(Point::QueueSort).map(|one| one.name).collect::<Vec<_>>();
            if name.is_empty() || profiles.iter().any(|other| other.name == name) {
                return Err(failed("each profile needs a schedulerName of its own"));
            } else if framework.percentage_to_score > 100 {
                return Err(failed("percentageOfNodesToScore must be at most 100"));
            } else if sorters(&framework).len() != 1
                || profiles.iter().any(|other| sorters(other) != sorters(&framework))
            {
                return Err(failed(
                    "it needs exactly one queueSort plugin, such as PrioritySort, and the same as all others",
                ));
            } else if framework.at(Point::Bind).next().is_none() {
                return Err(failed("it needs a bind plugin, such as DefaultBinder"));
            }
            profiles.push(framework);
        }
        warnings.sort();
        warnings.dedup();
        Ok(Setup { profiles, backoff: configuration.backoff()?, reuses_filters: self.reuses_filters, warnings })
    }

    fn enable(&self, profile: &Profile, warnings: &mut Vec<String>) -> Result<Vec<Enabled>, String> {
        for (at, configured) in profile.plugin_config.iter().enumerate() {
            self.position(&configured.name, warnings)?;
            if profile.plugin_config[..at].iter().any(|earlier| earlier.name == configured.name) {
                return Err(format!("pluginConfig names {} twice", configured.name));
            }
        }
        let mut enabled = Vec::new();
        for Choice { plugin: Registration { name, weight, factory, .. }, points } in self.choose(profile, warnings)? {
            let given = profile.plugin_config.iter().find(|configured| configured.name == name);
            let mut arguments = given.map_or_else(Map::new, |configured| configured.args.clone());
            arguments.retain(|field, value| field != "apiVersion" && field != "kind" && !value.is_null());
            let plugin = factory(&Value::Object(arguments)).map_err(|why| format!("the arguments of {name}: {why}"))?;
            enabled.extend((!points.is_empty()).then_some(Enabled { name, points, weight: weight.into(), plugin }));
        }
        Ok(enabled)
    }

    /// `multiPoint` changes the defaults, and each single point then has the last word.
    fn choose(&self, profile: &Profile, warnings: &mut Vec<String>) -> Result<Vec<Choice>, String> {
        let choice = |(at, &plugin): (usize, &Registration)| Choice {
            plugin,
            points: if at < self.defaults { plugin.points.to_vec() } else { Vec::new() },
        };
        let mut choices: Vec<Choice> = self.plugins.iter().enumerate().map(choice).collect();
        let mut sets: Vec<_> =
            profile.plugins.iter().filter_map(|(key, set)| Some((key.as_str(), set.as_ref()?))).collect();
        let find =
            |points: &[(&str, Point)], key: &str| points.iter().find(|(name, _)| *name == key).map(|(_, point)| *point);
        sets.sort_by_key(|(key, _)| (*key != EVERY_POINT, find(&MERGED_POINTS, key).is_some()));
        for (key, set) in sets {
            match (find(&POINTS, key), find(&MERGED_POINTS, key)) {
                (None, Some(point)) => self.check_merged(key, point, set, &choices, warnings)?,
                (None, None) if key != EVERY_POINT => return Err(format!("{key:?} is not an extension point")),
                (point, _) => self.apply(key, point, set, &mut choices, warnings)?,
            }
        }
        Ok(choices)
    }

    /// `point` is `None` for all of them.
    fn apply(
        &self,
        key: &str,
        point: Option<Point>,
        set: &PluginSet,
        choices: &mut [Choice],
        warnings: &mut Vec<String>,
    ) -> Result<(), String> {
        let applies = |held: &Point| point.is_none_or(|point| point == *held);
        for disabled in &set.disabled {
            let named = |choice: &&mut Choice| disabled.name == "*" || disabled.name == choice.plugin.name;
            let found = choices.iter_mut().filter(named).map(|choice| choice.points.retain(|held| !applies(held)));
            if found.count() == 0 && !NOT_BUILT.contains(&disabled.name.as_str()) {
                warnings.push(format!("there is no plugin {} to disable", disabled.name));
            }
        }
        for (at, enabled) in set.enabled.iter().enumerate() {
            let Some(position) = self.position(&enabled.name, warnings)? else { continue };
            let Choice { plugin, points } = &mut choices[position];
            if set.enabled[..at].iter().any(|earlier| earlier.name == enabled.name) {
                return Err(format!("{key} enables {} twice", enabled.name));
            } else if !plugin.points.iter().any(applies) {
                return Err(format!("{} does nothing at {key}", enabled.name));
            }
            points.extend(plugin.points.iter().copied().filter(applies));
            if applies(&Point::Score) {
                plugin.weight = enabled.weight.unwrap_or(0).max(1);
            }
        }
        Ok(())
    }

    fn check_merged(
        &self,
        key: &str,
        point: Point,
        set: &PluginSet,
        choices: &[Choice],
        warnings: &mut Vec<String>,
    ) -> Result<(), String> {
        for enabled in &set.enabled {
            self.position(&enabled.name, warnings)?;
        }
        let running = choices.iter().filter(|choice| choice.points.contains(&point)).map(|choice| choice.plugin.name);
        let spared = running.filter(|name| set.disabled.iter().any(|disabled| disabled.name == *name));
        warnings.extend(spared.map(|name| format!("disabling {name} at {key} alone has no effect")));
        Ok(())
    }

    /// `None` for a plugin of Kubernetes that is not built here.
    fn position(&self, name: &str, warnings: &mut Vec<String>) -> Result<Option<usize>, String> {
        let found = self.plugins.iter().position(|plugin| plugin.name == name);
        if found.is_none() && NOT_BUILT.contains(&name) {
            warnings.push(format!("the plugin {name} is not built yet; pods that have resource claims stay pending"));
        } else if found.is_none() {
            let known: Vec<&str> = self.plugins.iter().map(|plugin| plugin.name).collect();
            return Err(format!("there is no plugin {name:?}; choose from {}", known.join(", ")));
        }
        Ok(found)
    }
}
