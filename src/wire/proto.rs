//! The few fields of etcd's requests that levee reads, generated from `proto/kv.proto`.

include!(concat!(env!("OUT_DIR"), "/kv.rs"));
