//! Serving PMI-1 requests.

use std::path::PathBuf;

use bytes::Bytes;
use rmaps::Rank;

use super::job::{Job, Waiter};
use super::{Action, Actions, Cleanup, Client, Stage};
use crate::pmi1::{MAX_KEY, MAX_NAME, MAX_VALUE, Message, process_mapping};
use crate::{Fence, Malformed, Protocol, Record};

impl Job {
    pub fn serve_pmi(
        &mut self,
        rank: Rank,
        message: &Message,
        actions: &mut Actions,
    ) -> Result<(), Malformed> {
        let field = |name| message.field(name).ok_or(Malformed);
        let refusal = |answer: &str| format!("cmd={answer} rc=1 msg=not_supported").into_bytes();
        let mut reply: Vec<u8> = match field("cmd").or_else(|_| field("mcmd"))? {
            b"init" if message.number("pmi_version") == Some(1) => {
                self.stages.insert(rank, Stage::Initialized);
                if !std::mem::replace(&mut self.speaks_pmi, true) {
                    actions.push_back(Action::NeedsAll(self.id));
                    actions.extend(
                        self.mpich_segments().map(|path| Action::Register(Cleanup::File, path)),
                    );
                }
                "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            b"init" => "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=1".into(),
            b"get_maxes" => format!(
                "cmd=maxes rc=0 kvsname_max={MAX_NAME} keylen_max={MAX_KEY} vallen_max={MAX_VALUE}"
            )
            .into(),
            b"get_appnum" => format!(
                "cmd=appnum rc=0 appnum={}",
                self.info.layout.seat(rank).ok_or(Malformed)?.app
            )
            .into(),
            b"get_universe_size" => {
                format!("cmd=universe_size rc=0 size={}", self.info.layout.size()).into()
            }
            b"get_my_kvsname" => {
                format!("cmd=my_kvsname rc=0 kvsname={}", self.info.namespace).into()
            }
            b"put" => {
                let value = message.last_field("value").ok_or(Malformed)?;
                let [key, value] = [field("key")?, value].map(Bytes::copy_from_slice);
                self.values.insert(key.clone(), value.clone());
                self.puts.push(Record::Put(key, value));
                "cmd=put_result rc=0".into()
            }
            b"get" => match self.value(field("key")?) {
                Some(value) => [b"cmd=get_result rc=0 value=", &value[..]].concat(),
                None => "cmd=get_result rc=1 msg=key_not_found".into(),
            },
            b"barrier_in" => {
                self.enter(
                    Fence { protocol: Protocol::Pmi, ranks: None },
                    rank,
                    Waiter::Pmi,
                    actions,
                );
                return Ok(());
            }
            b"abort" => {
                self.abort(rank, message.number("exitcode").unwrap_or(1), b"", actions);
                return Ok(());
            }
            b"finalize" => {
                self.stages.insert(rank, Stage::Finalized);
                "cmd=finalize_ack rc=0".into()
            }
            // A spawn comes as one message per program, and only the last is answered.
            b"spawn" if message.number("spawnssofar") != message.number("totspawns") => {
                return Ok(());
            }
            b"spawn" => refusal("spawn_result"),
            b"publish_name" => refusal("publish_result"),
            b"unpublish_name" => refusal("unpublish_result"),
            b"lookup_name" => refusal("lookup_result"),
            _ => refusal("unknown"),
        };
        reply.push(b'\n');
        actions.push_back(Action::Reply(Client::Pmi(self.proc(rank)), reply.into()));
        Ok(())
    }

    /// MPICH 5.0 keeps its shared memory under these names until it finalizes, so a job that is
    /// killed leaves them. The names hold an FNV-1a hash of the name that we gave the job.
    fn mpich_segments(&self) -> [PathBuf; 2] {
        let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
        let world = self.info.namespace.bytes().fold(2_166_136_261, mix);
        ["shm", "vci"]
            .map(|kind| format!("/dev/shm/mpich_{kind}_{world:x}_{}", self.info.node).into())
    }

    fn value(&self, key: &[u8]) -> Option<Bytes> {
        match key {
            b"PMI_process_mapping" => process_mapping(&self.info.layout).map(Bytes::from),
            _ => self.values.get(key).cloned(),
        }
    }
}
