//! A panic in a request. No input is known to cause one, so the server runs in the test, on a codec that has one planted.

use std::sync::Arc;

use keelson_api::Object;
use keelson_auth::{Authority, TokenSigner, Validity};
use keelson_server::{Bootstrap, Insight, Parts, RECORDED, Server, StoredProtobuf, Tls};
use keelson_store::{Chronicle, Codec, DataFolder, Retention, Store};

use super::*;

struct Faulty(StoredProtobuf);

impl Codec for Faulty {
    fn encode(&self, object: &dyn Object) -> Result<Vec<u8>, String> {
        assert!(object.meta().name != "fatal", "planted");
        self.0.encode(object)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Box<dyn Object>, String> {
        self.0.decode(bytes)
    }
}

#[test]
fn a_panic_in_a_request_ends_only_that_request() {
    in_host(|| {
        let (runtime, folder) =
            (tokio::runtime::Runtime::new().unwrap(), DataFolder::claim("/run/data".as_ref()).unwrap());
        let authority = Arc::new(Authority::from_pem(&Authority::generate().unwrap()).unwrap());
        let codec = Faulty(StoredProtobuf::with_key(&StoredProtobuf::generate_key().unwrap()).unwrap());
        let store = Store::open_sqlite(&folder, Arc::new(codec)).unwrap();
        let chronicle =
            Chronicle::new(store.clone(), &folder, RECORDED, Retention { age: Default::default(), bytes: 0 });
        let server = Server::new(Parts {
            store,
            insight: Insight { chronicle, rehearsal: Box::new(|_, _| Vec::new()) },
            admission: keelson_admission::Chain::new(&[], &[]).unwrap(),
            gates: keelson_api::gates::FeatureGates::parse("").unwrap().0,
            tokens: TokenSigner::from_pem(&TokenSigner::generate().unwrap()).unwrap(),
            identity_provider: None,
            auditor: None,
            seats: Some(10),
            memory_bytes: 1 << 30,
            authority: authority.clone(),
            front_proxy: authority.clone(),
            certificate_seconds: 3600,
            service_ranges: vec!["10.43.0.0/16".parse().unwrap()],
            extra_resources: &[],
        });
        runtime.block_on(async {
            server
                .bootstrap(Bootstrap { advertised: None, components: Vec::new(), instance: "".into() })
                .await
                .unwrap();
            let listener = tokio::net::TcpListener::bind("127.0.0.1:6443").await.unwrap();
            tokio::spawn(server.serve(listener, Tls::new(authority.clone(), vec!["127.0.0.1".into()], 3600).unwrap()));
        });
        let admin = authority.issue_client("admin", "system:masters", Validity::starting_now(3600)).unwrap();
        let api = Api::new("https://127.0.0.1:6443", authority.certificate_pem().into(), admin.joined().into());

        let mut events = api.watch(&format!("{CONFIG_MAPS}?watch=1"));
        assert_refused(&api.call("POST", CONFIG_MAPS, Some(named("fatal"))).1, 500, "planted");
        api.create(CONFIG_MAPS, named("sound"));
        assert_eq!(name(&events.next().unwrap()["object"]), "sound");
    });
}
