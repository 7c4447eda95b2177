<?xml version="1.0" encoding="UTF-8"?>
<allocations>
  <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
  <defaultMinSharePreemptionTimeout>60</defaultMinSharePreemptionTimeout>
  <defaultFairSharePreemptionThreshold>0.7</defaultFairSharePreemptionThreshold>
  <queueMaxAMShareDefault>0.25</queueMaxAMShareDefault>
  <queueMaxAppsDefault>20</queueMaxAppsDefault>
  <queueMaxResourcesDefault>80%</queueMaxResourcesDefault>
  <userMaxAppsDefault>5</userMaxAppsDefault>
  <user name="zoë">
    <maxRunningApps>40</maxRunningApps>
  </user>
  <queue name="root">
    <maxRunningApps>1000</maxRunningApps>
    <maxResources>100%</maxResources>
    <aclSubmitApps> </aclSubmitApps>
    <aclAdministerApps> ops</aclAdministerApps>
    <queue name="prod">
      <weight>3</weight>
      <minResources>8192 mb, 4 vcores</minResources>
      <maxContainerAllocation>memory-mb=4096, vcores=2</maxContainerAllocation>
      <fairSharePreemptionTimeout>30</fairSharePreemptionTimeout>
      <allowPreemptionFrom>false</allowPreemptionFrom>
      <aclSubmitApps>alice,bob release</aclSubmitApps>
      <queue name="etl">
        <schedulingPolicy>fifo</schedulingPolicy>
        <minSharePreemptionTimeout>5</minSharePreemptionTimeout>
        <maxAMShare>-1</maxAMShare>
        <aclAdministerApps>carol</aclAdministerApps>
      </queue>
      <queue name="données">
        <weight>0.5</weight>
        <maxResources>vcores=50%, gpus=2</maxResources>
      </queue>
    </queue>
    <queue name="people" type="parent">
      <maxChildResources>2048 mb, 1.5 vcores</maxChildResources>
      <aclSubmitApps>*</aclSubmitApps>
      <queue name="dave"/>
    </queue>
  </queue>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="nestedUserQueue">
      <rule name="default" queue="people" create="false"/>
    </rule>
  </queuePlacementPolicy>
</allocations>
