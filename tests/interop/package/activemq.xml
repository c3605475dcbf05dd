<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="imported">
    <destinationInterceptors>
      <virtualDestinationInterceptor>
        <virtualDestinations>
          <compositeQueue name="in">
            <forwardTo><queue physicalName="out"/></forwardTo>
          </compositeQueue>
        </virtualDestinations>
      </virtualDestinationInterceptor>
    </destinationInterceptors>
    <persistenceAdapter><kahaDB directory="${activemq.data}/kahadb"/></persistenceAdapter>
    <transportConnectors>
      <transportConnector uri="tcp://0.0.0.0:61616?maximumConnections=10&amp;wireFormat.maxFrameSize=65536"/>
      <transportConnector uri="udp://0.0.0.0:61617"/>
      <transportConnector uri="mqtt://0.0.0.0:1883"/>
    </transportConnectors>
    <plugins>
      <forcePersistencyModeBrokerPlugin persistenceFlag="true"/>
      <statisticsBrokerPlugin/>
      <timeStampingBrokerPlugin ttlCeiling="86400000" zeroExpirationOverride="86400000"/>
    </plugins>
  </broker>
  <import resource="jetty.xml"/>
</beans>
