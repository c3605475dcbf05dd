use super::*;

#[track_caller]
fn assert_options(attributes: &str, content: &str, toml: &str) {
    assert_eq!(imported(attributes, content).0.options, Settings::from_toml(toml).unwrap().options);
}

#[test]
fn the_brokers_attributes_and_plugins_become_options() {
    assert_options(
        "populateJMSXUserID='true' rejectDurableConsumers='true' offlineDurableSubscriberTimeout='60000'",
        "<plugins><forcePersistencyModeBrokerPlugin persistenceFlag='true'/>
           <timeStampingBrokerPlugin ttlCeiling='2000' zeroExpirationOverride='1000' futureOnly='true'/></plugins>",
        "populate_jmsx_user_id = true\nreject_durable_consumers = true\noffline_durable_subscriber_timeout = '1m'
         force_delivery_mode = 'persistent'
         time_stamping = { ttl_ceiling = '2s', zero_expiration_override = '1s', future_only = true }",
    );
    assert_options(
        "offlineDurableSubscriberTimeout='-1'",
        "<plugins><forcePersistencyModeBrokerPlugin/><timeStampingBrokerPlugin/></plugins>",
        "force_delivery_mode = 'non_persistent'\ntime_stamping = true",
    );
}

#[test]
fn activemqs_classes_are_read_as_spring_beans_too() {
    assert_options(
        "",
        "<plugins><bean class='org.apache.activemq.broker.util.TimeStampingBrokerPlugin'>
           <property name='ttlCeiling' value='5'/></bean></plugins>
         <transportConnectors><transportConnector uri='tcp://localhost:1'><brokerInfo>
           <bean class='org.apache.activemq.command.BrokerInfo'><property name='brokerUploadUrl' value='http://f/'/></bean>
         </brokerInfo></transportConnector></transportConnectors>",
        "time_stamping.ttl_ceiling = 5\nblob_upload_url = 'http://f/'",
    );
}

#[test]
fn queues_are_mirrored_exactly_where_activemq_mirrors_them() {
    let listed = |inner| format!("<destinationInterceptors>{inner}</destinationInterceptors>");
    assert_options("useMirroredQueues='true'", "", "mirrored_queues = true");
    assert_options("useMirroredQueues='true'", &listed("<virtualDestinationInterceptor/>"), "");
    assert_options("", &listed("<mirroredQueue/>"), "mirrored_queues = true");
    let renamed = listed("<mirroredQueue prefix='' postfix='.qmirror' copyMessage='true'/>");
    assert_options("", &renamed, "mirrored_queues = { prefix = '', postfix = '.qmirror' }");
}

#[test]
fn a_postfix_and_unmatched_messages_are_kept() {
    let (settings, _) = imported(
        "",
        "<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations><virtualTopic postfix='.copy'/>
           <compositeQueue name='a' sendWhenNotMatched='true'><forwardTo><queue physicalName='b'/></forwardTo></compositeQueue>
         </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>",
    );
    assert!(settings.virtual_topics[0].postfix == ".copy" && settings.composites[0].send_when_not_matched);
}

#[test]
fn dispatch_and_slow_consumer_options_hold_only_for_their_own_entry() {
    let entries = policy_map(
        "<policyEntry queue='>' timeBeforeDispatchStarts='200' consumersBeforeDispatchStarts='2'
             persistJMSRedelivered='true' maxDestinations='9'>
           <slowConsumerStrategy><abortSlowAckConsumerStrategy abortConnection='true'/></slowConsumerStrategy>
           <deadLetterStrategy><individualDeadLetterStrategy destinationPerDurableSubscriber='true'/></deadLetterStrategy>
         </policyEntry>
         <policyEntry queue='full.>'>
           <slowConsumerStrategy><abortSlowConsumerStrategy maxSlowCount='3'/></slowConsumerStrategy>
           <deadLetterStrategy><individualDeadLetterStrategy/></deadLetterStrategy>
         </policyEntry>
         <policyEntry queue='plain.>'/>",
    );
    let (settings, _) = imported("", &entries);
    let general = "time_before_dispatch_starts = 200\nconsumers_before_dispatch_starts = 2
        persist_jms_redelivered = true\nmax_destinations = 9\ndestination_per_durable_subscriber = true
        abort_slow_consumers = { max_time_since_last_ack = '30s', abort_connection = true }";
    let full = "abort_slow_consumers.max_slow_count = 3\ndead_letter = 'individual'";
    for (name, keys) in [("a", general), ("full.a", full), ("plain.a", "")] {
        let expected = Settings::from_toml(&format!("[[policy]]\nqueue = '>'\n{keys}")).unwrap();
        assert_eq!(queue_policy(&settings, name), queue_policy(&expected, name), "{name}");
    }
}

#[test]
fn a_jdbc_store_on_postgresql_becomes_a_store_url_without_its_password() {
    let import = |adapter: &str, bean: &str| {
        let xml = format!(
            "<beans xmlns:p='p'><broker><persistenceAdapter><jdbcPersistenceAdapter dataSource='#db'>{adapter}\
             </jdbcPersistenceAdapter></persistenceAdapter></broker>{bean}</beans>"
        );
        let (settings, notes) = Installation::new().with("activemq.xml", xml).import(&[])?;
        let url = settings.store.unwrap();
        assert!(
            url.password.is_none() && notes.contains("PGPASSWORD") && !notes.contains("hunter2"),
            "{notes}"
        );
        anyhow::Ok((url.to_string(), url.lease.as_secs(), url.ssl_mode))
    };
    let pooled = "<bean id='db' class='org.apache.commons.dbcp2.BasicDataSource'>
        <property name='url' value='jdbc:postgresql://a:1,b/mq?ssl=true&amp;currentSchema=s&amp;password=hunter2'/>
        <property name='username'><value>m q</value></property></bean>";
    let locker = "<statements><statements tablePrefix='EU_'/></statements>
        <locker><lease-database-locker lockAcquireSleepInterval='10000'/></locker>";
    let expected =
        ("postgres://m q@a:1,b:5432/mq?schema=s&group=eu".into(), 10, crate::config::SslMode::VerifyFull);
    assert_eq!(import(locker, pooled).unwrap(), expected);
    let own =
        "<bean id='db' class='org.postgresql.ds.PGPoolingDataSource' p:serverName='h' p:databaseName='d'>
        <property name='user' value='u'/><property name='password' value='ENC(hunter2)'/></bean>";
    assert_eq!(import("", own).unwrap(), ("postgres://u@h:5432/d".into(), 3, crate::config::SslMode::Prefer));
    let other = "<bean id='db'><property name='url' value='jdbc:mysql://h/d'/></bean>";
    assert!(import("", other).unwrap_err().to_string().contains("PostgreSQL"));
}
