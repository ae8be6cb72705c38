//! The depth of a Redis list or stream, and the age of its oldest message.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, Value, cmd, from_redis_value_ref};

use crate::config::autoscale::Queue;
use crate::control::{clients, lock};
use crate::scaling::Setup;

/// Connections by store. One is put back only after a reading that worked, so none is kept that
/// has broken or hung.
#[derive(Default)]
pub(super) struct Stores(Mutex<HashMap<String, Vec<MultiplexedConnection>>>);

impl Stores {
    /// Messages that are waiting, and in a group also those delivered and not yet acknowledged.
    pub(super) async fn depth(&self, queue: &Queue, setup: &Setup) -> Result<f64> {
        self.ask(queue, setup, async |redis| match queue {
            Queue::List { key, .. } => Ok(cmd("LLEN").arg(key).query_async(redis).await?),
            Queue::Stream { key, group: Some(name), .. } => {
                let group = Group::read(redis, key, name).await?;
                let unread = match group.lag {
                    Some(lag) => lag,
                    None => ids_after(redis, key, &group.last_delivered, MOST_COUNTED).await?.len()
                        as u64,
                };
                Ok((group.pending + unread) as f64)
            }
            Queue::Stream { key, group: None, .. } => {
                Ok(cmd("XLEN").arg(key).query_async(redis).await?)
            }
            Queue::Query(_) => bail!("it is not in a store"),
        })
        .await
    }

    /// In seconds, by the server's clock; zero if there is none.
    pub(super) async fn age(&self, queue: &Queue, setup: &Setup) -> Result<f64> {
        self.ask(queue, setup, async |redis| {
            let oldest = match queue {
                Queue::List { key, enqueued_at: Some(field), .. } => {
                    oldest_in_list(redis, key, field).await?
                }
                Queue::Stream { key, group, .. } => {
                    oldest_in_stream(redis, key, group.as_deref()).await?
                }
                _ => bail!("its messages have no time"),
            };
            let (seconds, micros): (f64, f64) = cmd("TIME").query_async(redis).await?;
            Ok(oldest.map_or(0.0, |added| (seconds + micros / 1e6 - added).max(0.0)))
        })
        .await
    }

    async fn ask(
        &self,
        queue: &Queue,
        setup: &Setup,
        question: impl AsyncFnOnce(&mut MultiplexedConnection) -> Result<f64>,
    ) -> Result<f64> {
        let name = queue.store().context("it is not in a store")?;
        let kept = lock(&self.0).get_mut(name).and_then(Vec::pop);
        let mut connection = match kept {
            Some(connection) => connection,
            None => connect(name, setup).await.with_context(|| format!("store {name}"))?,
        };
        let answer = question(&mut connection).await?;
        lock(&self.0).entry(name.into()).or_default().push(connection);
        Ok(answer)
    }
}

async fn connect(name: &str, setup: &Setup) -> Result<MultiplexedConnection> {
    let client = clients::redis(setup.stores.get(name).context("it is not configured yet")?)?;
    // The whole reading has a time limit.
    let patient =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    Ok(client.get_multiplexed_async_connection_with_config(&patient).await?)
}

/// Producers differ in the end that they push to, so both are looked at.
async fn oldest_in_list(
    redis: &mut MultiplexedConnection,
    key: &str,
    field: &str,
) -> Result<Option<f64>> {
    let mut ends = redis::pipe();
    ends.cmd("LINDEX").arg(key).arg(0).cmd("LINDEX").arg(key).arg(-1);
    let (first, last): (Option<Vec<u8>>, Option<Vec<u8>>) = ends.query_async(redis).await?;
    let times = first.iter().chain(&last).map(|message| {
        time_of(message, field)
            .ok_or_else(|| anyhow!("a message is not JSON with a time in `{field}`"))
    });
    Ok(times.collect::<Result<Vec<_>>>()?.into_iter().reduce(f64::min))
}

/// `field` may lead into nested objects with dots, and holds Unix time or an RFC 3339 date.
fn time_of(message: &[u8], field: &str) -> Option<f64> {
    let message: serde_json::Value = serde_json::from_slice(message).ok()?;
    let value = field.split('.').try_fold(&message, |value, key| value.get(key))?;
    match value.as_f64().or_else(|| value.as_str()?.parse().ok()) {
        Some(count) => crate::autoscale::unix_seconds(count),
        None => Some(value.as_str()?.parse::<Timestamp>().ok()?.as_duration().as_secs_f64()),
    }
}

/// Only messages that no consumer has taken count: more consumers do nothing for one that is stuck.
async fn oldest_in_stream(
    redis: &mut MultiplexedConnection,
    key: &str,
    group: Option<&str>,
) -> Result<Option<f64>> {
    let after = match group {
        Some(name) => Group::read(redis, key, name).await?.last_delivered,
        None => "0-0".into(),
    };
    let Some(id) = ids_after(redis, key, &after, 1).await?.pop() else { return Ok(None) };
    let millis = id.split_once('-').and_then(|(millis, _)| millis.parse::<f64>().ok());
    Ok(Some(millis.with_context(|| format!("{id:?} is not an entry's id"))? / 1e3))
}

async fn ids_after(
    redis: &mut MultiplexedConnection,
    key: &str,
    id: &str,
    most: u64,
) -> Result<Vec<String>> {
    let mut range = cmd("XRANGE");
    range.arg(key).arg(format!("({id}")).arg("+").arg("COUNT").arg(most);
    let entries: Vec<Vec<Value>> = range.query_async(redis).await?;
    entries.iter().flat_map(|entry| entry.first()).map(|id| Ok(from_redis_value_ref(id)?)).collect()
}

struct Group {
    pending: u64,
    last_delivered: String,
    /// Redis knows it from version 7, and not after entries were deleted out of order.
    lag: Option<u64>,
}

impl Group {
    async fn read(redis: &mut MultiplexedConnection, key: &str, name: &str) -> Result<Self> {
        fn field<T: FromRedisValue>(group: &HashMap<String, Value>, name: &str) -> Option<T> {
            from_redis_value_ref(group.get(name)?).ok()
        }
        let mut ask = cmd("XINFO");
        ask.arg("GROUPS").arg(key);
        let groups: Vec<HashMap<String, Value>> = match ask.query_async(redis).await {
            Err(error) if error.detail() == Some("no such key") => Vec::new(),
            groups => groups?,
        };
        let found =
            groups.iter().find(|group| field::<String>(group, "name").as_deref() == Some(name));
        // Consumers mostly create their group, so with none running yet every entry is waiting.
        let Some(group) = found else {
            if !groups.is_empty() {
                bail!("the stream has groups, but none named `{name}`");
            }
            let length = cmd("XLEN").arg(key).query_async(redis).await?;
            return Ok(Self { pending: 0, last_delivered: "0-0".into(), lag: Some(length) });
        };
        Ok(Self {
            pending: field(group, "pending").unwrap_or(0),
            last_delivered: field(group, "last-delivered-id").unwrap_or_else(|| "0-0".into()),
            lag: field(group, "lag"),
        })
    }
}

const MOST_COUNTED: u64 = 10_000;

#[cfg(test)]
mod tests {
    use super::time_of;

    #[test]
    fn a_message_may_spell_its_time_in_several_ways() {
        for time in
            ["1738353600", "1738353600000", "\"1738353600.0\"", "\"2025-01-31T21:00:00+01:00\""]
        {
            let message = format!(r#"{{"meta": {{"at": {time}}}}}"#);
            assert_eq!(time_of(message.as_bytes(), "meta.at"), Some(1_738_353_600.0), "{time}");
        }
        assert_eq!(time_of(br#"{"at": "soon"}"#, "at"), None);
        assert_eq!(time_of(b"plain text", "at"), None);
    }
}
