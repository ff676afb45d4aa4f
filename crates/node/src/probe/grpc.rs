//! The gRPC health check.

use std::{net::SocketAddr, time::Duration};

use keelson_grpc::Peer;

const SERVING: i32 = 1;

keelson_grpc::messages! {
    Question { 1 service: String as (string) }
    Answer { 1 status: i32 as (int32) }
}

pub async fn check(address: SocketAddr, service: &str, patience: Duration) -> Result<(), String> {
    let ask = async {
        Peer::at(format!("http://{address}"))?
            .call("/grpc.health.v1.Health/Check", Question { service: service.into() }, patience)
            .await
    };
    match ask.await {
        Ok(Answer { status: SERVING }) => Ok(()),
        Ok(Answer { status }) => Err(format!("the service is not serving: its status is {status}")),
        Err(status) => Err(format!("the health check at {address} failed: {}: {}", status.code(), status.message())),
    }
}
