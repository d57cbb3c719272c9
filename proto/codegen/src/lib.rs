//! The three calls that etcd-client's build script makes, served by protox instead of protoc.

use std::error::Error;

use proc_macro2::TokenStream;

pub struct Builder {
    servers: bool,
}

pub fn configure() -> Builder {
    Builder { servers: true }
}

impl Builder {
    pub fn build_server(self, servers: bool) -> Self {
        Self { servers }
    }

    pub fn compile_protos(self, files: &[&str], includes: &[&str]) -> Result<(), Box<dyn Error>> {
        let descriptors = protox::compile(files, includes)?;
        prost_build::Config::new().service_generator(Box::new(self)).compile_fds(descriptors)?;
        Ok(())
    }
}

impl prost_build::ServiceGenerator for Builder {
    fn generate(&mut self, mut service: prost_build::Service, out: &mut String) {
        let methods = service.methods.drain(..).map(Method).collect();
        let service = Service(service, methods);
        let generator = tonic_build::CodeGenBuilder::new();
        out.push_str(&generator.generate_client(&service, "super").to_string());
        if self.servers {
            out.push_str(&generator.generate_server(&service, "super").to_string());
        }
    }
}

struct Service(prost_build::Service, Vec<Method>);

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = Method;

    fn name(&self) -> &str {
        &self.0.name
    }
    fn package(&self) -> &str {
        &self.0.package
    }
    // Routes use the proto name (`KV`), not the Rust one (`Kv`).
    fn identifier(&self) -> &str {
        &self.0.proto_name
    }
    fn methods(&self) -> &[Method] {
        &self.1
    }
    fn comment(&self) -> &[String] {
        &[]
    }
}

struct Method(prost_build::Method);

impl tonic_build::Method for Method {
    type Comment = String;

    fn name(&self) -> &str {
        &self.0.name
    }
    fn identifier(&self) -> &str {
        &self.0.proto_name
    }
    fn codec_path(&self) -> &str {
        "tonic_prost::ProstCodec"
    }
    fn client_streaming(&self) -> bool {
        self.0.client_streaming
    }
    fn server_streaming(&self) -> bool {
        self.0.server_streaming
    }
    fn comment(&self) -> &[String] {
        &[]
    }
    fn request_response_name(&self, parent: &str, _: bool) -> (TokenStream, TokenStream) {
        let path = |name: &str| format!("{parent}::{name}").parse().expect("prost gives Rust paths");
        (path(&self.0.input_type), path(&self.0.output_type))
    }
}
