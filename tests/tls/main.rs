//! TLS on both sides. What etcd gives a direct client is the control for what levee may give.

mod chains;
mod files;
mod kubeadm;
mod names;
mod revocation;
mod support;
