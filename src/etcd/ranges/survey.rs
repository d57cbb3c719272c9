//! One read, without values, of the few keys that say which ranges there are and whether they changed.

use std::collections::HashSet;

use etcd_client::{Error, GetOptions, KeyValue, KvClient, Txn, TxnOp, TxnOpResponse};

use super::feed::has_code;
use crate::analysis::ranges::BITMAP_PATHS;
use crate::etcd::Session;

/// etcd takes 128 operations in a Txn unless told otherwise.
const MAX_OPERATIONS: usize = 60;

#[derive(Clone, Copy)]
pub(super) enum KeyGroup {
    Bitmaps(&'static str),
    Cidrs,
    /// Those about the ServiceCIDR `kubernetes`, among others of that name.
    Events,
}

impl KeyGroup {
    fn all() -> impl Iterator<Item = Self> {
        BITMAP_PATHS.into_iter().map(Self::Bitmaps).chain([Self::Cidrs, Self::Events])
    }

    fn request(self, prefix: &str) -> (String, GetOptions) {
        let (path, most) = match self {
            Self::Bitmaps(path) => (path, 8),
            Self::Cidrs => ("servicecidrs/", 256),
            Self::Events => ("events/default/kubernetes.", 128),
        };
        (format!("{prefix}/{path}"), GetOptions::new().with_prefix().with_limit(most))
    }

    /// The values of the `keys` that a survey found at revision `at`.
    pub(super) async fn read(
        self,
        session: &Session,
        prefix: &str,
        keys: &[KeyValue],
        at: i64,
    ) -> Result<Vec<KeyValue>, Error> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let (key, options) = self.request(prefix);
        Ok(session.kv.clone().get(key, Some(options.with_revision(at))).await?.take_kvs())
    }
}

#[derive(Default)]
pub(super) struct PrefixKeys {
    pub(super) prefix: String,
    pub(super) bitmaps: Vec<KeyValue>,
    pub(super) cidrs: Vec<KeyValue>,
    pub(super) events: Vec<KeyValue>,
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) cluster_id: u64,
    pub(super) revision: i64,
    pub(super) prefixes: Vec<PrefixKeys>,
}

pub(super) struct Surveyor {
    kv: KvClient,
    /// One of these would have etcd refuse the whole Txn.
    forbidden: HashSet<String>,
}

impl Surveyor {
    pub(super) fn new(kv: KvClient) -> Self {
        Self { kv, forbidden: HashSet::new() }
    }

    pub(super) async fn survey(&mut self, prefixes: &[String]) -> Result<Survey, Error> {
        match self.read(prefixes).await {
            Err(error) if has_code(&error, tonic::Code::PermissionDenied) => {
                if self.find_permitted(prefixes).await? {
                    self.read(prefixes).await
                } else {
                    Err(error)
                }
            }
            result => result,
        }
    }

    /// False if nothing is.
    async fn find_permitted(&mut self, prefixes: &[String]) -> Result<bool, Error> {
        self.forbidden.clear();
        let mut any = false;
        for (key, options) in prefixes.iter().flat_map(|prefix| KeyGroup::all().map(|group| group.request(prefix))) {
            match self.kv.get(key.clone(), Some(options.with_count_only())).await {
                Ok(_) => any = true,
                Err(error) if has_code(&error, tonic::Code::PermissionDenied) => _ = self.forbidden.insert(key),
                Err(error) => return Err(error),
            }
        }
        Ok(any)
    }

    async fn read(&mut self, prefixes: &[String]) -> Result<Survey, Error> {
        let found = prefixes.iter().map(|prefix| PrefixKeys { prefix: prefix.clone(), ..PrefixKeys::default() });
        let mut survey = Survey { prefixes: found.collect(), ..Survey::default() };
        let groups = prefixes
            .iter()
            .enumerate()
            .flat_map(|(index, prefix)| KeyGroup::all().map(move |group| (index, group, group.request(prefix))));
        let groups: Vec<_> = groups.filter(|(.., (key, _))| !self.forbidden.contains(key)).collect();
        for groups in groups.chunks(MAX_OPERATIONS) {
            let gets = groups.iter().map(|(.., (key, options))| {
                TxnOp::get(key.clone(), Some(options.clone().with_keys_only().with_revision(survey.revision)))
            });
            let reply = self.kv.txn(Txn::new().and_then(gets.collect::<Vec<_>>())).await?;
            if let Some(header) = reply.header().filter(|_| survey.revision == 0) {
                (survey.cluster_id, survey.revision) = (header.cluster_id(), header.revision());
            }
            for ((index, group, _), reply) in groups.iter().zip(reply.op_responses()) {
                let (Some(found), TxnOpResponse::Get(mut reply)) = (survey.prefixes.get_mut(*index), reply) else {
                    continue;
                };
                match group {
                    KeyGroup::Bitmaps(_) => found.bitmaps.extend(reply.take_kvs()),
                    KeyGroup::Cidrs => found.cidrs = reply.take_kvs(),
                    KeyGroup::Events => found.events = reply.take_kvs(),
                }
            }
        }
        Ok(survey)
    }
}
