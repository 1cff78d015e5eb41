//! `tasklane drain`.

use crate::text::plain;
use crate::{Report, Result};
use std::time::{Duration, Instant};
use tasklane::NodeId;
use tasklane::operator::{Client, Question};

const POLL: Duration = Duration::from_millis(100);
/// Beyond its grace period, a node takes up to its failure timeout to say goodbye.
const GOODBYE: Duration = Duration::from_secs(60);

async fn has_left(client: &Client, gateway: &str, node: NodeId, is_gateway: bool) -> bool {
    match client.try_ask(gateway, None, &Question::Status).await {
        Some(Ok(answer)) => answer.id != node && answer.peers.iter().all(|peer| peer.id != node),
        Some(Err(_)) => is_gateway,
        None => false,
    }
}

pub async fn run(client: &Client, name: &str, grace: Duration, wait: bool) -> Result<Report> {
    let survey = client.survey(&Question::Status).await?;
    let (node, gateway) = survey.find(name)?;
    let is_gateway = client.ask(gateway, None, &Question::Status).await?.id == node;
    let asked = client.ask(gateway, Some(node), &Question::Drain(grace)).await;
    asked.map_err(|why| format!("{name} may not have been told: {why}"))?;
    let began = Instant::now();
    while wait && !has_left(client, gateway, node, is_gateway).await {
        if began.elapsed() > grace.saturating_add(GOODBYE) {
            return Err(format!("{name} was told, and has not been seen to leave").into());
        }
        tokio::time::sleep(POLL).await;
    }
    let text = plain(&format!("{name} {}.", if wait { "has left" } else { "is draining" }));
    let json =
        serde_json::json!({ "name": survey.name(node), "id": node.to_string(), "left": wait });
    Ok(Report { text, json })
}
