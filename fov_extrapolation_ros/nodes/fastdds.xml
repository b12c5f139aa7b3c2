<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS's shared memory holds 0.5 MB by default, less than one image, and a lost fragment is noticed
  only at the next heartbeat, 3 s later. The network transport and the range of discovery are left as they are.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>images</transport_id>
      <type>SHM</type>
      <segment_size>8388608</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="images" is_default_profile="true">
    <rtps>
      <!-- The built-in shared memory is twice this size. With discovery on localhost, the one above replaces it. -->
      <sendSocketBufferSize>4194304</sendSocketBufferSize>
      <userTransports><transport_id>images</transport_id></userTransports>
      <!-- With fewer announcements, a restarted node can wait two seconds for its first message. -->
      <builtin>
        <discovery_config>
          <leaseAnnouncement><sec>0</sec><nanosec>250000000</nanosec></leaseAnnouncement>
          <initialAnnouncements>
            <count>20</count>
            <period><sec>0</sec><nanosec>30000000</nanosec></period>
          </initialAnnouncements>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>
  <publisher profile_name="prompt" is_default_profile="true">
    <times><heartbeatPeriod><sec>0</sec><nanosec>50000000</nanosec></heartbeatPeriod></times>
  </publisher>
</profiles>
