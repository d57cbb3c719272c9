//! Clients that misbehave until they are dropped.

use std::time::Duration;

use lab::Apiserver;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

pub const FOUGHT_OVER: &str = "/registry/cluster.example.io/clusters/default/prod";

pub const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";
pub const WEB_KEY: &str = "/registry/deployments/default/web";

pub struct Storm {
    _clients: JoinSet<()>,
}

impl Storm {
    fn of(client: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { _clients: JoinSet::from_iter([client]) }
    }

    /// A kubelet whose Node never registered.
    pub fn missing_node(apiserver: &Apiserver) -> Self {
        let kubelet = apiserver.user("carol", "kubelet");
        Self::of(async move {
            loop {
                for _ in 0..5 {
                    kubelet.get("/api/v1/nodes/10.0.0.11").await;
                }
                sleep(Duration::from_secs(10)).await;
            }
        })
    }

    /// A controller that keeps creating a NodePort Service where the quota allows none.
    pub async fn refused_services(apiserver: &Apiserver) -> Self {
        let admin = &apiserver.admin;
        let quotas = "/api/v1/namespaces/tenant/resourcequotas";
        if admin.post("/api/v1/namespaces", &json!({"metadata": {"name": "tenant"}})).await.is_ok() {
            let none = json!({"services.nodeports": "0"});
            admin.post(quotas, &json!({"metadata": {"name": "no-ports"}, "spec": {"hard": none}})).await.ok();
            // No controller manager runs here to fill in the status.
            admin
                .patch(&format!("{quotas}/no-ports/status"), &json!({"status": {"hard": none, "used": none}}))
                .await
                .ok();
        }
        let controller = apiserver.user("carol", "ingress-controller");
        let service = json!({"metadata": {"name": "gateway"}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
        Self::of(async move {
            loop {
                // The apiserver may take a moment to notice the quota.
                if controller.post("/api/v1/namespaces/tenant/services", &service).await.is_ok() {
                    controller.delete("/api/v1/namespaces/tenant/services/gateway").await;
                }
                sleep(Duration::from_millis(250)).await;
            }
        })
    }

    /// Two controllers on two apiservers, each with its own idea of a Deployment's replicas.
    pub async fn replicas(apiserver: &Apiserver, second: &Apiserver) -> Self {
        let labels = json!({"app": "web"});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
        let web =
            json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
        apiserver.admin.post(WEB.trim_end_matches("/web"), &web).await.ok();
        let sides = [(apiserver.user("alice", "autoscaler"), 5), (second.user("bob", "gitops"), 2)];
        Self::of(async move {
            for (controller, replicas) in sides.iter().cycle() {
                controller.patch(WEB, &json!({"spec": {"replicas": replicas}})).await;
                sleep(Duration::from_millis(50)).await;
            }
        })
    }

    /// Two operators on two apiservers, each undoing what the other has just done.
    pub async fn fight(apiserver: &Apiserver, second: &Apiserver) -> Self {
        let clusters = apiserver.create_crd("cluster.example.io", "clusters", "Cluster").await;
        let cluster = json!({
            "apiVersion": "cluster.example.io/v1", "kind": "Cluster",
            "metadata": {"name": "prod", "labels": {"env": "prod"}}, "spec": {"replicas": 3},
        });
        apiserver.admin.post(&clusters, &cluster).await.ok();
        let sides = [
            (apiserver.user("alice", "network-operator"), json!("true")),
            (second.user("bob", "cluster-operator"), Value::Null),
        ];
        Self::of(async move {
            for (operator, label) in sides.iter().cycle() {
                operator
                    .patch(&format!("{clusters}/prod"), &json!({"metadata": {"labels": {"example.io/skip": label}}}))
                    .await;
                sleep(Duration::from_millis(25)).await;
            }
        })
    }
}
