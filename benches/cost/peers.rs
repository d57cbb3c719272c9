//! The other proxies, each set up to carry etcd's traffic as well as it can.

use std::path::Path;
use std::process::Command;

use lab::{Identity, Process, program};
use tokio::net::{TcpListener, TcpStream};

/// Where a proxy listens and where etcd is, as `host:port`, and the files for mutual TLS on both legs.
pub struct Setup<'a> {
    pub listen: String,
    pub etcd: &'a str,
    pub tls: Option<&'a Identity>,
    pub dir: &'a Path,
}

impl Setup<'_> {
    fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, &self.dir.join(format!("{}.log", self.listen)))
    }

    fn file(&self, text: String) -> std::path::PathBuf {
        let path = self.dir.join(format!("{}.conf", self.listen));
        std::fs::write(&path, text).unwrap();
        path
    }

    fn with_tls(&self, text: impl Fn(String, String, String) -> String) -> String {
        let show = |path: &Path| path.display().to_string();
        self.tls.map_or(String::new(), |tls| text(show(&tls.ca), show(&tls.cert), show(&tls.key)))
    }

    /// It passes TLS through, and so does none.
    pub fn tcp_relay(&self) -> Process {
        self.spawn(Command::new(std::env::current_exe().unwrap()).args(["relay", &self.listen, self.etcd]))
    }

    pub fn grpc_proxy(&self) -> Process {
        let mut command = Command::new(program("etcd"));
        command.args(["grpc-proxy", "start", "--endpoints", self.etcd, "--listen-addr", &self.listen]);
        // It dials this address, which by default is also levee's.
        command.args(["--advertise-client-url", &self.listen]);
        command.arg("--data-dir").arg(self.dir.join("grpc-proxy"));
        if let Some(tls) = self.tls {
            command.args(tls.flags(["--cacert", "--cert", "--key"]));
            command.args(tls.flags(["--trusted-ca-file", "--cert-file", "--key-file"]));
        }
        self.spawn(&mut command)
    }

    /// Small buffers suit small calls and large ones suit large calls, so both kinds are measured.
    pub fn haproxy(&self, buffer_bytes: usize) -> Process {
        let Self { listen, etcd, .. } = self;
        let tls = self.with_tls(|ca, cert, _| format!("ssl crt {cert} ca-file {ca} verify required alpn h2"));
        let protocol = if tls.is_empty() { "proto h2" } else { &tls };
        let window = buffer_bytes.max(65_535);
        let config = self.file(format!(
            "global\n nbthread 1\n maxconn 1000\n tune.bufsize {buffer_bytes}\n tune.h2.initial-window-size {window}\n \
             tune.h2.max-concurrent-streams 10000\n\
             listen etcd\n mode http\n timeout connect 5s\n timeout client 1h\n timeout server 1h\n \
             bind {listen} {protocol}\n server etcd {etcd} {protocol}\n"
        ));
        self.spawn(Command::new(program("haproxy")).args(["-db", "-f"]).arg(config))
    }

    pub fn nginx(&self) -> Process {
        let (Self { listen, etcd, .. }, dir) = (self, self.dir.display());
        let (ssl, scheme) = if self.tls.is_some() { ("ssl", "grpcs") } else { ("", "grpc") };
        let tls = self.with_tls(|ca, cert, key| {
            format!(
                "ssl_certificate {cert}; ssl_certificate_key {key}; ssl_client_certificate {ca}; ssl_verify_client on;
                 ssl_protocols TLSv1.3; grpc_ssl_protocols TLSv1.3; grpc_ssl_certificate {cert};
                 grpc_ssl_certificate_key {key}; grpc_ssl_trusted_certificate {ca};"
            )
        });
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {dir};"));
        let config = self.file(format!(
            "daemon off; master_process off; pid {dir}/nginx.pid; events {{ worker_connections 4096; }}
             http {{ access_log off; {} client_max_body_size 0; client_body_buffer_size 128k; grpc_buffer_size 128k;
               keepalive_timeout 1h; grpc_read_timeout 1h; client_body_timeout 1h;
               keepalive_requests 100000000; http2_max_concurrent_streams 10000; http2_chunk_size 16k;
               upstream etcd {{ server {etcd}; keepalive 256; keepalive_timeout 1h; keepalive_requests 100000000; }}
               server {{ listen {listen} {ssl} http2; {tls} location / {{ grpc_pass {scheme}://etcd; }} }} }}",
            temporary.concat()
        ));
        self.spawn(Command::new(program("nginx")).args(["-e", "stderr", "-c"]).arg(config))
    }
}

/// One certificate for etcd and the proxies. It has no common name, since grpc-proxy refuses one in its own.
pub async fn identity(dir: &Path) -> Identity {
    let [ca, ca_key, cert, key] = ["ca.crt", "ca.key", "peer.crt", "peer.crt.key"].map(|name| dir.join(name));
    let issue = async |cert: &Path, key: &Path, more: String| {
        let (cert, key) = (cert.display(), key.display());
        let args = format!("req -x509 -newkey rsa:2048 -nodes -days 2 -out {cert} -keyout {key} {more}");
        lab::run("openssl", args.split(' ')).await.success();
    };
    issue(&ca, &ca_key, "-subj /CN=bench".into()).await;
    let leaf = "-subj /O=bench -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
    issue(&cert, &key, format!("{leaf} -CA {} -CAkey {}", ca.display(), ca_key.display())).await;
    Identity { ca, cert, key }
}

pub async fn relay(listen: &str, etcd: &str) {
    let listener = TcpListener::bind(listen).await.unwrap();
    while let Ok((mut client, _)) = listener.accept().await {
        let mut server = TcpStream::connect(etcd).await.unwrap();
        client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
        tokio::spawn(async move {
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, 1 << 17, 1 << 17).await
        });
    }
}
