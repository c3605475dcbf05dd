use super::*;

#[test]
fn a_network_connector_keeps_its_attributes_lists_and_login() {
    let (settings, text) = imported(
        "networkConnectorURIs='masterslave:(tcp://c:1,tcp://d:1)'",
        &format!(
            "<networkConnectors><networkConnector name='to-b' uri='static:(tcp://b:1)' duplex='true' consumerTTL='3'
               networkTTL='2' userName='local' remoteUserName='far' password='${{SECRET}}' alwaysSyncSend='false'>
               <excludedDestinations><queue physicalName='a.>'/><topic physicalName='b,c'/></excludedDestinations>
               <dynamicallyIncludedDestinations><topic physicalName='d?forceDurable=true'/></dynamicallyIncludedDestinations>
             </networkConnector></networkConnectors>
             <transportConnectors><transportConnector uri='tcp://a:1' rebalanceClusterClients='true'/></transportConnectors>{}",
            policy_map(
                "<policyEntry queue='>'><networkBridgeFilterFactory>
                   <conditionalNetworkBridgeFilterFactory replayWhenNoConsumers='true' replayDelay='250'/>
                 </networkBridgeFilterFactory></policyEntry>"
            )
        ),
    );
    let expected = Settings::default()
        .network("masterslave:(tcp://c:1,tcp://d:1)", [("replay_delay", "250")])
        .and_then(|settings| {
            let keys = [
                ("name", "to-b"),
                ("duplex", "true"),
                ("message_ttl", "2"),
                ("consumer_ttl", "3"),
                ("user_name", "far"),
                ("password", "7777"),
                ("replay_delay", "250"),
                ("excluded_destinations", "queue://a.>, topic://b, topic://c"),
                ("dynamically_included_destinations", "topic://d?forceDurable=true"),
            ];
            settings.network("static:(tcp://b:1)", keys)
        });
    assert_eq!(settings.connectors, expected.unwrap().connectors);
    assert_has(
        &text,
        &["password_env = \"SECRET\"", "alwaysSyncSend", "tcp://a:1?rebalanceClusterClients=true"],
    );
    assert!(!text.contains("left out"), "{text}");
}
