//! The one way to write status. It writes nothing when nothing changed.

use jiff::Timestamp;
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::object::HasStatus;
use serde::Serialize;
use serde_json::{Map, Value, json};
use shared_api::ownership::OwnedFields;
use shared_api::{Component, Condition, DesiredCondition, whole_second};

use crate::{Cache, Context, StoreError};

const LONGEST_MESSAGE: usize = 4096;

/// Everything that one manager has to say in an object's status. What it leaves out is removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    verdicts: Vec<DesiredCondition>,
    fields: Map<String, Value>,
}

impl Report {
    /// With these conditions.
    pub fn new(verdicts: impl IntoIterator<Item = DesiredCondition>) -> Self {
        Self {
            verdicts: verdicts.into_iter().collect(),
            fields: Map::new(),
        }
    }

    /// With a field beside them, by its JSON name. `None` and an empty list leave it out.
    pub fn field(mut self, name: &str, value: impl Serialize) -> Self {
        self.fields.insert(name.into(), json!(value));
        self
    }

    /// The status to apply, unless `share` of the `current` one says this already.
    pub fn change(
        self,
        share: OwnedFields,
        current: Value,
        generation: Option<i64>,
        now: Timestamp,
    ) -> Option<Value> {
        let (held_conditions, held) = part(share, current);
        let mut fields = self.fields;
        fields.retain(|name, value| is_set(name, value));
        let stamp = |verdict: DesiredCondition| {
            let before = Condition::find(&held_conditions, verdict.type_)
                .filter(|held| held.status == verdict.status);
            Condition {
                type_: verdict.type_.as_str().into(),
                status: verdict.status,
                reason: verdict.reason,
                message: verdict.message.chars().take(LONGEST_MESSAGE).collect(),
                last_transition_time: before
                    .map_or(whole_second(now), |held| held.last_transition_time),
                observed_generation: generation,
            }
        };
        let conditions: Vec<_> = self.verdicts.into_iter().map(stamp).collect();
        let same_conditions = conditions.len() == held_conditions.len()
            && conditions.iter().all(|new| held_conditions.contains(new));
        if same_conditions && fields == held {
            return None;
        }
        if !conditions.is_empty() {
            fields.insert("conditions".into(), json!(conditions));
        }
        Some(Value::Object(fields))
    }
}

/// The conditions and the other fields of a status that are in that share.
fn part(share: OwnedFields, status: Value) -> (Vec<Condition>, Map<String, Value>) {
    let Value::Object(mut fields) = status else {
        return Default::default();
    };
    let conditions = fields
        .remove("conditions")
        .and_then(|list| serde_json::from_value(list).ok());
    let mut conditions: Vec<Condition> = conditions.unwrap_or_default();
    conditions.retain(|condition| share.has_condition(&condition.type_));
    fields.retain(|name, value| share.has_field(name) && is_set(name, value));
    (conditions, fields)
}

/// Whether a change to an object is any concern of `who`. What others report is not, once it has reported itself.
pub fn concerns<K>(who: Component, old: Option<&K>, new: Option<&K>) -> bool
where
    K: Resource<DynamicType = ()> + HasStatus<Status: Serialize>,
{
    let Some((old, new)) = old.zip(new) else {
        return true;
    };
    let meta = |object: &K| ObjectMeta {
        resource_version: None,
        ..object.meta().clone()
    };
    let [before, after] =
        [old, new].map(|object| part(OwnedFields::of(who, &K::kind(&())), json!(object.status())));
    meta(old) != meta(new) || before != after || after.0.is_empty()
}

/// Drops the conditions that are not `who`'s, from an object that it keeps in memory.
pub fn keep_own<K: Resource<DynamicType = ()>>(who: Component, conditions: &mut Vec<Condition>) {
    conditions
        .retain(|condition| OwnedFields::of(who, &K::kind(&())).has_condition(&condition.type_));
}

fn is_set(name: &str, value: &Value) -> bool {
    let is_default = name == "observedGeneration" && *value == -1;
    !(value.is_null() || value.as_array().is_some_and(Vec::is_empty) || is_default)
}

impl Context {
    /// Applies this program's part of the status, for the generation of `object`, and returns whether it had to.
    pub async fn report<K>(
        &self,
        cache: &Cache<K>,
        object: &K,
        report: Report,
    ) -> Result<bool, StoreError>
    where
        K: Resource<DynamicType = ()> + HasStatus<Status: Serialize>,
    {
        // A controller that is being switched off must not put back what the others remove.
        if !self.roster().serves(self.component(), &K::kind(&())) {
            return Ok(false);
        }
        // The roll-up clears up after the others, and whoever else is left clears up after the roll-up.
        self.retire(Component::Rollup, cache, object).await?;
        self.report_as(self.component(), cache, object, report)
            .await
    }

    /// Removes what that controller left in the status, if it is disabled, and returns whether it had to.
    pub async fn retire<K>(
        &self,
        other: Component,
        cache: &Cache<K>,
        object: &K,
    ) -> Result<bool, StoreError>
    where
        K: Resource<DynamicType = ()> + HasStatus<Status: Serialize>,
    {
        if self.roster().serves(other, &K::kind(&())) {
            return Ok(false);
        }
        self.report_as(other, cache, object, Report::default())
            .await
    }

    async fn report_as<K>(
        &self,
        who: Component,
        cache: &Cache<K>,
        object: &K,
        report: Report,
    ) -> Result<bool, StoreError>
    where
        K: Resource<DynamicType = ()> + HasStatus<Status: Serialize>,
    {
        let (meta, key) = (object.meta(), crate::Key::of(object.meta()));
        // An earlier report of this same pass is in the cache and not in `object`.
        let Some(latest) = cache
            .get(&key)
            .filter(|latest| latest.meta().uid == meta.uid)
        else {
            return Ok(false);
        };
        let share = OwnedFields::of(who, &K::kind(&()));
        let Some(status) = report.change(
            share,
            json!(latest.status()),
            meta.generation,
            Timestamp::now(),
        ) else {
            return Ok(false);
        };
        let objects = self
            .store()
            .on_behalf_of(who)
            .dynamic(&ApiResource::erase::<K>(&()), key.namespace());
        // The API server ignores a UID here, so a late report could land on a new object of the same name. A shared
        // status corrects itself at the next pass, but an invite's holds the digest of its token for good.
        let checked = match share {
            OwnedFields::Whole => json!({"resourceVersion": latest.meta().resource_version}),
            OwnedFields::Part(..) => json!({}),
        };
        match objects
            .apply(
                key.name(),
                "status",
                json!({"metadata": checked, "status": status}),
            )
            .await
        {
            Ok(written) => cache.absorb_kept(written),
            Err(error) if error.is_not_found() => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }
}
