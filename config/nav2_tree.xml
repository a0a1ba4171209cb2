<!--
  For bt_navigator's default_nav_to_pose_bt_xml, on Jazzy. Stock nodes only.
  It replans once a second, as Nav2's own tree does, and differs in how it recovers. It never
  spins: a hazard clears only when the camera sees clean floor there.

  Blocked: the controller's codes 100 and 103 to 106, and the planner's 200, 205, 206 and 208.
  An outage: 107 or 207, a stale costmap; 0, 1, 2 or 108, a server that did not take the goal.
  Any other code ends the goal.
-->
<root BTCPP_format="4" main_tree_to_execute="MainTree">
  <BehaviorTree ID="MainTree">
    <RecoveryNode name="WaitOutOutages" number_of_retries="300">
      <RecoveryNode name="LookAgainWhenBlocked" number_of_retries="10">
        <RecoveryNode name="ReplanFirst" number_of_retries="1">
          <Sequence>
            <Script code="follow_path_error_code := 0; compute_path_error_code := 0"/>
            <PipelineSequence name="NavigateWithReplanning">
              <ControllerSelector selected_controller="{selected_controller}" default_controller="FollowPath" topic_name="controller_selector"/>
              <PlannerSelector selected_planner="{selected_planner}" default_planner="GridBased" topic_name="planner_selector"/>
              <RateController hz="1.0">
                <ComputePathToPose goal="{goal}" path="{path}" planner_id="{selected_planner}" error_code_id="{compute_path_error_code}"/>
              </RateController>
              <FollowPath path="{path}" controller_id="{selected_controller}" error_code_id="{follow_path_error_code}"/>
            </PipelineSequence>
          </Sequence>
          <!-- Clearing drops the lidar's ghosts. The next cloud brings every hazard back. -->
          <Sequence>
            <Fallback>
              <Sequence>
                <AreErrorCodesPresent error_code="{follow_path_error_code}" error_codes_to_check="100;103;104;105;106"/>
                <ClearEntireCostmap service_name="local_costmap/clear_entirely_local_costmap"/>
              </Sequence>
              <Sequence>
                <AreErrorCodesPresent error_code="{compute_path_error_code}" error_codes_to_check="200;205;206;208"/>
                <ClearEntireCostmap service_name="global_costmap/clear_entirely_global_costmap"/>
              </Sequence>
            </Fallback>
            <Wait wait_duration="1.0"/>
          </Sequence>
        </RecoveryNode>
        <Sequence>
          <Fallback>
            <AreErrorCodesPresent error_code="{follow_path_error_code}" error_codes_to_check="100;103;104;105;106"/>
            <AreErrorCodesPresent error_code="{compute_path_error_code}" error_codes_to_check="200;205;206;208"/>
          </Fallback>
          <ReactiveFallback>
            <GoalUpdated/>
            <Sequence name="LookAgain">
              <Script code="backed := false"/>
              <!-- Far enough to bring what was under the robot into the image. -->
              <ForceSuccess>
                <BackUp backup_dist="0.8" backup_speed="0.2" time_allowance="12" error_code_id="{backup_error_code}" _onSuccess="backed := true"/>
              </ForceSuccess>
              <Wait wait_duration="4.0" _skipIf="backed"/>
              <Fallback>
                <RetryUntilSuccessful name="WatchUntilThereIsAPath" num_attempts="6">
                  <Sequence>
                    <Wait wait_duration="1.0"/>
                    <ComputePathToPose goal="{goal}" path="{path}" planner_id="{selected_planner}" error_code_id="{compute_path_error_code}"/>
                  </Sequence>
                </RetryUntilSuccessful>
                <!-- A far view clears nothing, so it must not back farther away on every try. -->
                <Sequence name="ReturnAndWatch">
                  <ForceSuccess>
                    <DriveOnHeading dist_to_travel="0.8" speed="0.2" time_allowance="12" error_code_id="{drive_on_heading_error_code}" _successIf="!backed"/>
                  </ForceSuccess>
                  <Wait wait_duration="4.0"/>
                </Sequence>
              </Fallback>
            </Sequence>
          </ReactiveFallback>
        </Sequence>
      </RecoveryNode>
      <Sequence>
        <AreErrorCodesPresent error_code="{follow_path_error_code}" error_codes_to_check="0;1;2;107;108"/>
        <AreErrorCodesPresent error_code="{compute_path_error_code}" error_codes_to_check="0;1;2;207"/>
        <Wait wait_duration="1.0"/>
      </Sequence>
    </RecoveryNode>
  </BehaviorTree>
</root>
