apiVersion: v2
name: levee
description: Explains and calms write storms between kube-apiserver and etcd
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [etcd, kube-apiserver, control-plane, monitoring]
annotations:
  licenses: Apache-2.0
