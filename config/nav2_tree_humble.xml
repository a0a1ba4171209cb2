<!--
  nav2_tree.xml for Humble, which has neither scripts nor error codes. Every failure counts as
  blocked. An outage needs no branch: Humble's servers wait for a stale costmap by themselves.
-->
<root main_tree_to_execute="MainTree">
  <BehaviorTree ID="MainTree">
    <RecoveryNode name="LookAgainWhenBlocked" number_of_retries="10">
      <RecoveryNode name="ReplanFirst" number_of_retries="1">
        <PipelineSequence name="NavigateWithReplanning">
          <RateController hz="1.0">
            <ComputePathToPose goal="{goal}" path="{path}" planner_id="GridBased"/>
          </RateController>
          <FollowPath path="{path}" controller_id="FollowPath"/>
        </PipelineSequence>
        <Sequence>
          <ClearEntireCostmap service_name="local_costmap/clear_entirely_local_costmap"/>
          <ClearEntireCostmap service_name="global_costmap/clear_entirely_global_costmap"/>
          <Wait wait_duration="1"/>
        </Sequence>
      </RecoveryNode>
      <ReactiveFallback>
        <GoalUpdated/>
        <!-- If it could back away, it watches from there. If not, it waits where it is. -->
        <IfThenElse name="LookAgain">
          <BackUp backup_dist="0.8" backup_speed="0.2" time_allowance="12"/>
          <Fallback>
            <RetryUntilSuccessful name="WatchUntilThereIsAPath" num_attempts="6">
              <Sequence>
                <Wait wait_duration="1"/>
                <ComputePathToPose goal="{goal}" path="{path}" planner_id="GridBased"/>
              </Sequence>
            </RetryUntilSuccessful>
            <Sequence name="ReturnAndWatch">
              <ForceSuccess>
                <DriveOnHeading dist_to_travel="0.8" speed="0.2" time_allowance="12"/>
              </ForceSuccess>
              <Wait wait_duration="4"/>
            </Sequence>
          </Fallback>
          <Wait wait_duration="10"/>
        </IfThenElse>
      </ReactiveFallback>
    </RecoveryNode>
  </BehaviorTree>
</root>
