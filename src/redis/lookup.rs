//! Answers a batch of lookups.

use bytes::Bytes;

use super::exchange::Replicas;
use super::{Redis, Reply, Request};
use crate::config::plan::Read;
use crate::model::lookup::{Found, Query};
use crate::status::{Limit, Trouble, Wait};

/// A list shorter than this can be taken for a pub/sub message by the client library.
const SAFE_LIST: usize = 5;

impl Redis {
    /// Waits for as long as Redis is at fault. The answers are in the queries' order.
    pub async fn look_up(&self, wait: &Wait, limit: Limit, read: Read, queries: &[Query]) -> Vec<Found> {
        let (mut known, mut distinct) = (hashbrown::HashMap::with_capacity(queries.len()), Vec::new());
        let mut place_of = |query| {
            *known.entry(query).or_insert_with(|| {
                distinct.push(query);
                distinct.len() - 1
            })
        };
        let places: Vec<_> = queries.iter().map(&mut place_of).collect();
        let answers = self.look_up_distinct(wait, limit, read, &distinct).await;
        places.into_iter().filter_map(|place| answers.get(place).cloned()).collect()
    }

    async fn look_up_distinct(
        &self,
        wait: &Wait,
        limit: Limit,
        read: Read,
        queries: &[&Query],
    ) -> Vec<Found> {
        if read != Read::Get || self.spec.is_cluster() || queries.len() < SAFE_LIST {
            return self.look_up_each(wait, limit, read, queries).await;
        }
        let keys = queries.iter().map(|query| bytes(&query.key));
        let Reply::List(values) = self.call(wait, limit, Request::new("MGET").args(keys)).await else {
            return self.look_up_each(wait, limit, read, queries).await;
        };
        // MGET hides a key of the wrong type among the misses, so those are checked for being real.
        let missed: Vec<_> = queries
            .iter()
            .zip(&values)
            .filter(|(_, value)| **value == Reply::Nil)
            .map(|(query, _)| bytes(&query.key))
            .collect();
        if !missed.is_empty()
            && self.call(wait, limit, Request::new("EXISTS").args(missed)).await != Reply::Integer(0)
        {
            return self.look_up_each(wait, limit, read, queries).await;
        }
        values.into_iter().map(found).collect()
    }

    async fn look_up_each(&self, wait: &Wait, limit: Limit, read: Read, queries: &[&Query]) -> Vec<Found> {
        let request = |query: &Query| {
            Request::new(read.command())
                .key(bytes(&query.key))
                .args(query.argument.as_deref().map(bytes))
                .may_fail()
        };
        // In RESP2 a small hash is such a list too, so it is read by a scan of one page.
        let scans = read == Read::Hgetall && !self.dialer.speaks_resp3;
        let scan = |query: &Query| {
            Request::new("HSCAN").key(bytes(&query.key)).args(["0", "COUNT", "100000000"]).may_fail()
        };
        let requests: Vec<_> =
            queries.iter().map(|query| if scans { scan(query) } else { request(query) }).collect();
        loop {
            let replies = self.call_all(wait, limit, &requests, Replicas::None).await;
            // A read can be at fault only for its key's type.
            match replies
                .iter()
                .find(|reply| matches!(reply, Reply::Error(error) if !error.starts_with("WRONGTYPE")))
            {
                Some(Reply::Error(error)) => wait.retry(Trouble::new(self.what.clone(), error.clone())).await,
                _ => return replies.into_iter().map(found).collect(),
            }
        }
    }
}

fn bytes(key: &[u8]) -> Bytes {
    Bytes::copy_from_slice(key)
}

fn found(reply: Reply) -> Found {
    match reply {
        Reply::Text(text) => Found::Text(text),
        Reply::Integer(1) => Found::Member,
        Reply::Error(error) => Found::Refused(error),
        Reply::List(mut scanned) if matches!(scanned[..], [_, Reply::List(_)]) => {
            found(scanned.swap_remove(1))
        }
        Reply::List(items) if !items.is_empty() => {
            let mut texts = items
                .into_iter()
                .map(|item| if let Reply::Text(text) = item { text } else { Default::default() });
            Found::Hash(std::iter::from_fn(|| texts.next().zip(texts.next())).collect())
        }
        _ => Found::Nothing,
    }
}
