import {
  getDisplayValueAlignmentFactors,
  getFieldDisplayValues,
  VizOrientation,
  type FieldDisplay,
  type PanelProps,
  type ReduceDataOptions,
} from "@grafana/data";
import { config } from "@grafana/runtime";
import { BigValue, BigValueColorMode, BigValueGraphMode, BigValueTextMode, VizRepeater } from "@grafana/ui";
import type { ComponentProps } from "react";

import { showValue, type PanelType } from "./common.tsx";

type BigValueProps = ComponentProps<typeof BigValue>;

interface StatOptions extends Partial<
  Pick<BigValueProps, "colorMode" | "graphMode" | "justifyMode" | "textMode" | "text">
> {
  reduceOptions?: Partial<ReduceDataOptions>;
  orientation?: VizOrientation;
  wideLayout?: boolean;
}

function values({ data, options, fieldConfig, replaceVariables, timeZone }: PanelProps<StatOptions>): FieldDisplay[] {
  return getFieldDisplayValues({
    data: data.series,
    reduceOptions: { calcs: ["lastNotNull"], ...options.reduceOptions },
    sparkline: options.graphMode !== BigValueGraphMode.None,
    fieldConfig,
    replaceVariables,
    timeZone,
    theme: config.theme2,
  });
}

function Stat(props: PanelProps<StatOptions>) {
  const { options, fieldConfig, title } = props;
  const { textMode = BigValueTextMode.Auto } = options;
  const showsName = textMode === BigValueTextMode.Auto && (fieldConfig.defaults.displayName || !title);
  return (
    <VizRepeater
      getValues={() => values(props)}
      getAlignmentFactors={getDisplayValueAlignmentFactors}
      source={props.data}
      renderCounter={props.renderCounter}
      width={props.width}
      height={props.height}
      orientation={options.orientation ?? VizOrientation.Auto}
      itemSpacing={3}
      autoGrid
      renderValue={({ value, width, height, count, alignmentFactors }) => (
        <BigValue
          {...{ width, height, count, alignmentFactors }}
          value={value.display}
          sparkline={value.sparkline}
          colorMode={options.colorMode ?? BigValueColorMode.Value}
          graphMode={options.graphMode ?? BigValueGraphMode.Area}
          justifyMode={options.justifyMode}
          textMode={showsName ? BigValueTextMode.ValueAndName : textMode}
          text={options.text}
          disableWideLayout={options.wideLayout === false}
          theme={config.theme2}
        />
      )}
    />
  );
}

export const stat: PanelType<StatOptions> = {
  Component: Stat,
  configure: (plugin) => plugin.useFieldConfig().setNoPadding(),
  read(props) {
    const all = values(props);
    // Without data there is one value that belongs to no frame. Its number is 0, which must not be passed on.
    if (all[0] && !all[0].view) {
      return { noValue: all[0].display.text };
    }
    return {
      stats: all.map((one) => ({ title: one.display.title ?? "", ...showValue(one.display, one.getLinks?.()) })),
    };
  },
};
